"""The scheduler, over an in-memory fake of the KV cache."""

from itertools import groupby

from hypothesis import given, settings
from hypothesis import strategies as st

from antmoot.backends.embedded.scheduler import (
    MAX_DEFERRED_STEPS,
    STEPS_PER_ADAPTER,
    TILED_ATTENTION_TOKENS,
    Scheduler,
    SequenceState,
)


class FakeCache:
    """A `KVCache` whose cells are `[token, adapter_id]` lists, shared between slots by identity.

    A row of logits is the list of tokens that it attends to. The fake is also the `PrefixStore` for prompts
    that start with `static_prefix`.
    """

    def __init__(
        self, cell_count=1000, slot_count=16, max_batch_tokens=64, supports_sharing=True, static_prefix=()
    ):
        self.cell_count, self.slot_count, self.max_batch_tokens = cell_count, slot_count, max_batch_tokens
        self.supports_prefix_sharing, self.uses_gpu = supports_sharing, False
        self.cells = {slot: [] for slot in range(slot_count)}
        self.computed_tokens, self.batch_adapter_ids, self.chunk_lengths = 0, [], []
        self.static_prefix, self.saved_states = list(static_prefix), {}

    def load_state(self, tokens, adapter_id):
        assert tokens == self.static_prefix
        return self.saved_states.get(adapter_id)

    def save_state(self, tokens, adapter_id, state):
        assert state == [[token, adapter_id] for token in self.static_prefix]
        self.saved_states[adapter_id] = state

    def export_state(self, slot):
        return list(self.cells[slot])

    def import_state(self, slot, state):
        assert not self.cells[slot]
        if self.can_allocate(len(state)):
            self.cells[slot] = [list(cell) for cell in state]
        return bool(self.cells[slot])

    def can_allocate(self, cell_count):
        used_count = len({id(cell) for cells in self.cells.values() for cell in cells})
        return used_count + cell_count <= self.cell_count

    def copy_prefix(self, source_slot, target_slot, length):
        assert self.supports_prefix_sharing
        assert not self.cells[target_slot] and len(self.cells[source_slot]) >= length
        self.cells[target_slot] = self.cells[source_slot][:length]

    def clear_slot(self, slot):
        self.cells[slot] = []

    def decode_batch(self, chunks, adapter_id):
        token_count = sum(len(chunk.tokens) for chunk in chunks)
        assert 0 < token_count <= self.max_batch_tokens
        if not self.can_allocate(token_count):
            return False
        self.rows = []
        for chunk in chunks:
            cells = self.cells[chunk.slot]
            assert chunk.start_position == len(cells)
            assert chunk.sequences[0].adapter_id == adapter_id
            for token in chunk.tokens:
                assert all(cell[1] == adapter_id for cell in cells)
                cells.append([token, adapter_id])
                self.rows.append([cell[0] for cell in cells])
        self.computed_tokens += token_count
        self.batch_adapter_ids.append(adapter_id)
        self.chunk_lengths.append([len(chunk.tokens) for chunk in chunks])
        return True


def run_requests(cache, scheduler, requests, cancel_steps=()):
    """Run `(prompt, completion[, adapter_id])` requests to the end, checking what each row attends to."""
    completions = {
        SequenceState(list(prompt), *adapter_id): list(completion)
        for prompt, completion, *adapter_id in requests
    }
    sequences = list(completions)
    for sequence in sequences:
        if sequence.tokens[:-1][: len(cache.static_prefix)] == cache.static_prefix:
            sequence.static_prefix_length = len(cache.static_prefix)
        scheduler.add_sequence(sequence)
    for step in range(10_000):
        if step in cancel_steps and completions:
            scheduler.remove_sequence(completions.popitem()[0])
        if scheduler.is_idle:
            return sequences
        for sequence, _, row in scheduler.run_step():
            assert cache.rows[row] == sequence.tokens
            assert cache.batch_adapter_ids[-1] == sequence.adapter_id
            if completions[sequence]:
                sequence.tokens.append(completions[sequence].pop(0))
            else:
                del completions[sequence]
                scheduler.remove_sequence(sequence)
    raise AssertionError("the scheduler did not finish in 10,000 steps")


def run_prefill(cache, scheduler, prompt):
    """Run `prompt` with no completion, and return the number of its tokens that were computed."""
    [sequence] = run_requests(cache, scheduler, [(prompt, [])])
    return sequence.computed_prompt_tokens


def make_scheduler(**cache_options):
    cache = FakeCache(**cache_options)
    return cache, Scheduler(cache, cache)


def test_scheduler_computes_the_common_prefix_of_concurrent_requests_once():
    cache, scheduler = make_scheduler()
    sequences = run_requests(cache, scheduler, [([*range(100), 200 + branch, 7], []) for branch in range(8)])
    assert [sequence.computed_prompt_tokens for sequence in sequences] == [102] + [2] * 7
    assert cache.computed_tokens == 100 + 8 * 2


def test_scheduler_shares_equal_samples_until_they_diverge():
    cache, scheduler = make_scheduler()
    run_requests(cache, scheduler, [([1, 2, 3], [4, 5, 6, 9]), ([1, 2, 3], [4, 5, 7, 9])])
    assert cache.computed_tokens == 3 + 2 + 2 * 2


def test_scheduler_reuses_a_finished_completion_as_a_prefix():
    cache, scheduler = make_scheduler()
    run_requests(cache, scheduler, [([1, 2, 3], [4, 5])])
    assert run_prefill(cache, scheduler, [1, 2, 3, 4, 5, 6]) == 1


def test_eviction_frees_the_least_recently_used_slot():
    cache, scheduler = make_scheduler(cell_count=27)
    first, second, third = ([token] * 10 for token in (1, 2, 3))
    for prompt in (first, second, [*first, 9], third):
        run_prefill(cache, scheduler, prompt)
    assert run_prefill(cache, scheduler, [*first, 8]) == 1
    assert run_prefill(cache, scheduler, [*second, 8]) == 11


def test_eviction_retains_a_long_sequence_through_a_burst_of_short_ones():
    cache, scheduler = make_scheduler(slot_count=8)
    run_prefill(cache, scheduler, [1] * 50)
    run_requests(cache, scheduler, [([2, 2, token], []) for token in range(30)])
    assert run_prefill(cache, scheduler, [1] * 51) == 1


def test_scheduler_computes_every_token_without_prefix_sharing():
    cache, scheduler = make_scheduler(supports_sharing=False, static_prefix=[1, 2])
    run_requests(cache, scheduler, [([1, 2, 3], [4])] * 3)
    assert cache.computed_tokens == 12
    assert not any(cache.cells.values()) and not cache.saved_states


def test_scheduler_batches_by_adapter_and_shares_nothing_across_adapters():
    cache, scheduler = make_scheduler(slot_count=64)
    run_requests(cache, scheduler, [([1, 2, 3], [4, 5], adapter_id) for adapter_id in ("", "a", "b") * 3])
    assert cache.computed_tokens == 3 * 5
    assert sorted(cache.batch_adapter_ids) == [""] * 3 + ["a"] * 3 + ["b"] * 3
    assert len(list(groupby(cache.batch_adapter_ids))) == 3


def test_scheduler_rotates_adapters_during_a_long_completion():
    cache, scheduler = make_scheduler()
    run_requests(cache, scheduler, [([1], [2] * 500, "a"), ([1], [], "b")])
    assert cache.batch_adapter_ids.index("b") == STEPS_PER_ADAPTER


def test_decode_is_deferred_for_a_long_prefill_and_batched_with_a_short_one():
    cache, scheduler = make_scheduler(max_batch_tokens=128)
    for prompt in ([1], [2] * TILED_ATTENTION_TOKENS, [3] * 5):
        scheduler.add_sequence(SequenceState(prompt))
        for sequence, *_ in scheduler.run_step():
            sequence.tokens.append(0)
    assert cache.chunk_lengths == [[1], [TILED_ATTENTION_TOKENS], [1, 1, 5]]


def test_decode_is_not_starved_by_continuous_prefills():
    _, scheduler = make_scheduler(cell_count=10_000, max_batch_tokens=128)
    scheduler.add_sequence(decoding := SequenceState([0]))
    for token in range(1, 31):
        scheduler.add_sequence(SequenceState([token] * TILED_ATTENTION_TOKENS))
        for sequence, *_ in scheduler.run_step():
            if sequence is decoding:
                sequence.tokens.append(0)
            else:
                scheduler.remove_sequence(sequence)
    assert len(decoding.tokens) == 1 + 30 - MAX_DEFERRED_STEPS


def test_static_prefix_load_evicts_finished_sequences():
    cache, scheduler = make_scheduler(cell_count=50, static_prefix=range(40))
    run_prefill(cache, scheduler, [*range(40), 7])
    run_prefill(cache, scheduler, [9] * 45)
    assert run_prefill(cache, scheduler, [*range(40), 8]) == 1


def test_static_prefix_load_leaves_later_batches_unchanged():
    cold, warm = (FakeCache(static_prefix=range(40)) for _ in range(2))
    warm.saved_states = cold.saved_states
    for cache in (cold, warm):
        [sequence] = run_requests(cache, Scheduler(cache, cache), [([*range(40), 7, 8, 9], [5])])
    assert (cold.chunk_lengths, warm.chunk_lengths) == ([[40], [3], [1]], [[3], [1]])
    assert sequence.computed_prompt_tokens == 3


def token_lists(min_size, max_size):
    return st.lists(st.integers(0, 1), min_size=min_size, max_size=max_size)


REQUESTS = st.tuples(token_lists(1, 12), token_lists(0, 8), st.sampled_from(["", "", "a"]))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    request_groups=st.lists(st.lists(REQUESTS, max_size=12), max_size=3),
    cache=st.builds(
        FakeCache,
        st.integers(20, 60),
        st.integers(1, 12),
        st.integers(1, 16),
        st.booleans(),
        token_lists(0, 3),
    ),
    cancel_steps=st.sets(st.integers(0, 20), max_size=3),
)
def test_sequence_attends_to_exactly_its_tokens_at_any_cache_size(request_groups, cache, cancel_steps):
    scheduler = Scheduler(cache, cache)
    for requests in request_groups:
        run_requests(cache, scheduler, requests, cancel_steps)
