"""Continuous batching with prefix caching: no prefix is computed twice, even by concurrent requests.

Each running sequence owns one slot of the KV cache (a `seq_id`, in llama.cpp). Before every step it copies
the longest cached prefix of its tokens from whichever slot holds it. If several sequences need the same next
token, one computes it and the others wait; if all their tokens are equal, they read the same logits.
A cached prefix also retains its next-token distribution, so a later sample needs no forward pass until it
departs from every earlier one.

A batch runs under one adapter, so adapters are scheduled round-robin. Prefixes are never shared across
adapters.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from antmoot.backends.embedded.prefix_tree import PrefixTree, TrieNode

STEPS_PER_ADAPTER = 32
"""The time slice of one adapter. llama.cpp rebuilds its compute graph at every adapter switch."""
TILED_ATTENTION_TOKENS = 64
"""The batch size from which llama.cpp's CPU kernel runs each token over the cells of all sequences in the
batch. A decode that is batched with a prefill then costs up to twice as much, so it is deferred."""
MAX_DEFERRED_STEPS = 8
"""The maximum number of consecutive steps that defer decodes, so that prefills cannot starve them."""


@dataclass(eq=False)
class SequenceState:
    """The tokens of one request."""

    tokens: list[int]
    """The prompt, followed by the tokens generated so far."""
    adapter_id: str = ""
    """Empty for the base model."""
    static_prefix_length: int = 0
    """The number of leading tokens whose KV state belongs in the `PrefixStore`."""
    computed_prompt_tokens: int = 0
    """The number of prompt tokens that were computed for this sequence, and not found in the cache."""
    prompt_length: int = field(init=False)

    def __post_init__(self) -> None:
        self.prompt_length = len(self.tokens)


@dataclass
class ScheduledChunk:
    """Consecutive tokens of one slot, computed in one step."""

    slot: int
    start_position: int
    tokens: list[int]
    needs_logits: bool
    """Whether the last token is the end of its sequence."""
    sequences: list[SequenceState]
    """The sequence that owns the slot, followed by any others that read the same logits."""


class KVCache(Protocol):
    """The operations that the scheduler needs from a loaded model."""

    supports_prefix_sharing: bool
    slot_count: int
    max_batch_tokens: int
    uses_gpu: bool

    def copy_prefix(self, source_slot: int, target_slot: int, length: int) -> None: ...

    def clear_slot(self, slot: int) -> None: ...

    def export_state(self, slot: int) -> bytes: ...

    def import_state(self, slot: int, state: bytes) -> bool:
        """Fill an empty slot. Return False if the cache is full, or `state` has an incompatible layout."""

    def decode_batch(self, chunks: Sequence[ScheduledChunk], adapter_id: str) -> bool:
        """Run one forward pass. Return False, with nothing changed, if `chunks` do not fit in the cache."""


class PrefixStore(Protocol):
    """Persistent storage for the KV state of static prefixes."""

    def load_state(self, tokens: Sequence[int], adapter_id: str) -> bytes | None: ...

    def save_state(self, tokens: Sequence[int], adapter_id: str, state: bytes) -> None: ...


class Scheduler:
    """Assigns cache slots to sequences, and selects the tokens of each batch."""

    def __init__(self, cache: KVCache, prefix_store: PrefixStore) -> None:
        self._cache, self._prefix_store = cache, prefix_store
        self._tree = PrefixTree()
        self._waiting: deque[SequenceState] = deque()
        self._running: dict[SequenceState, int] = {}
        """The slot of each running sequence, in order of admission."""
        self._free_slots = list(range(cache.slot_count))
        self._evictable_slots: dict[int, None] = {}
        """Slots of finished sequences, retained for their prefixes, least recently used first."""
        self._active_adapter_id, self._remaining_adapter_steps = "", 0
        self._deferred_steps = 0
        # The other slots retain prefixes. A GPU gains more than a CPU from a large batch.
        slots_per_sequence = (2 if cache.uses_gpu else 4) if cache.supports_prefix_sharing else 1
        self.max_running_sequences = max(1, cache.slot_count // slots_per_sequence)
        self._admission_limit = self.max_running_sequences
        """Lowered by a preemption, and raised by one whenever a running sequence is removed."""

    @property
    def is_idle(self) -> bool:
        return not (self._waiting or self._running)

    def add_sequence(self, sequence: SequenceState) -> None:
        if not self._cache.supports_prefix_sharing:
            sequence.static_prefix_length = 0
        self._waiting.append(sequence)

    def remove_sequence(self, sequence: SequenceState) -> None:
        """Remove a finished or cancelled sequence. Its tokens stay cached until they are evicted."""
        if sequence not in self._running:
            self._waiting.remove(sequence)
            return
        slot = self._running.pop(sequence)
        if self._cache.supports_prefix_sharing:
            self._evictable_slots[slot] = None
        else:
            self._free_slot(slot)
        self._admission_limit = min(self._admission_limit + 1, self.max_running_sequences)

    def find_node(self, sequence: SequenceState) -> TrieNode | None:
        """Return the node of all of `sequence.tokens`, if they are cached and can be shared."""
        root = self._tree.get_root(sequence.adapter_id)
        return root.find_descendant(sequence.tokens) if self._cache.supports_prefix_sharing else None

    def run_step(self) -> list[tuple[SequenceState, TrieNode, int]]:
        """Compute one batch. Return each sequence that needs a next token, with its node and logits row."""
        self._admit_sequences()
        chunks = self._schedule_batch()
        while not self._cache.decode_batch(chunks, self._active_adapter_id):
            if not self._evict_lru_slot():
                self._preempt_sequence()
                chunks = self._schedule_batch()
        self._remaining_adapter_steps -= 1
        logits_rows, row_count = [], 0
        for chunk in chunks:
            self._record_chunk(chunk)
            row_count += len(chunk.tokens)
            if chunk.needs_logits:
                is_shared = self._cache.supports_prefix_sharing
                node = self._tree.get_last_node(chunk.slot) if is_shared else TrieNode(chunk.tokens[-1])
                logits_rows += [(sequence, node, row_count - 1) for sequence in chunk.sequences]
        return logits_rows

    def _admit_sequences(self) -> None:
        while self._waiting and len(self._running) < self._admission_limit:
            if not self._free_slots:
                self._evict_slot(self._select_eviction_victim())
            sequence, slot = self._waiting.popleft(), self._free_slots.pop()
            self._running[sequence] = slot
            self._tree.add_slot(slot, sequence.adapter_id)
            self._load_static_prefix(sequence, slot)

    def _load_static_prefix(self, sequence: SequenceState, slot: int) -> None:
        prefix = sequence.tokens[: sequence.static_prefix_length]
        _, cached_length = self._tree.match_prefix(slot, prefix, len(prefix))
        if cached_length == len(prefix):
            return
        if not (state := self._prefix_store.load_state(prefix, sequence.adapter_id)):
            return
        while not self._cache.import_state(slot, state):
            if not self._evict_lru_slot():
                return
        self._tree.append_tokens(slot, prefix)

    def _schedule_batch(self) -> list[ScheduledChunk]:
        """Fill a batch of up to `max_batch_tokens`. A longer prefill is split over several steps."""
        self._rotate_adapter()
        chunks: dict[tuple[TrieNode, int] | SequenceState, ScheduledChunk] = {}
        token_budget = self._cache.max_batch_tokens
        for sequence, slot in self._select_sequences().items():
            start = self._tree.get_length(slot)
            # Sequences with the same cached prefix and the same next token get one chunk.
            next_edge = self._tree.get_last_node(slot), sequence.tokens[start]
            key = next_edge if self._cache.supports_prefix_sharing else sequence
            if chunk := chunks.get(key):
                if chunk.needs_logits and chunk.tokens == sequence.tokens[start:]:
                    chunk.sequences.append(sequence)
            elif token_budget:
                # A chunk ends with the static prefix, so later batches are the same when that is loaded.
                end = sequence.static_prefix_length if start < sequence.static_prefix_length else None
                tokens = sequence.tokens[start:end][:token_budget]
                needs_logits = start + len(tokens) == len(sequence.tokens)
                chunks[key] = ScheduledChunk(slot, start, tokens, needs_logits, [sequence])
                token_budget -= len(tokens)
        return list(chunks.values())

    def _rotate_adapter(self) -> None:
        """Switch to the next adapter if the active one has used its time slice or has no sequence."""
        adapter_ids = sorted({sequence.adapter_id for sequence in self._running})
        if self._active_adapter_id not in adapter_ids or not self._remaining_adapter_steps:
            later_ids = (adapter_id for adapter_id in adapter_ids if adapter_id > self._active_adapter_id)
            self._active_adapter_id = next(later_ids, adapter_ids[0])
            self._remaining_adapter_steps = STEPS_PER_ADAPTER

    def _select_sequences(self) -> dict[SequenceState, int]:
        """Return the sequences of this step with their slots, each filled with its longest cached prefix."""
        slots = {
            sequence: slot
            for sequence, slot in self._running.items()
            if sequence.adapter_id == self._active_adapter_id
        }
        if self._cache.supports_prefix_sharing:
            for sequence, slot in slots.items():
                self._copy_cached_prefix(sequence, slot)
        if self._cache.uses_gpu:
            return slots
        uncached_counts = {
            sequence: len(sequence.tokens) - self._tree.get_length(slot) for sequence, slot in slots.items()
        }
        prefilling = {sequence: slot for sequence, slot in slots.items() if uncached_counts[sequence] > 1}
        is_mixed_batch = 0 < len(prefilling) < len(slots)
        should_defer_decodes = is_mixed_batch and sum(uncached_counts.values()) >= TILED_ATTENTION_TOKENS
        self._deferred_steps = self._deferred_steps + 1 if should_defer_decodes else 0
        return prefilling if should_defer_decodes and self._deferred_steps <= MAX_DEFERRED_STEPS else slots

    def _copy_cached_prefix(self, sequence: SequenceState, slot: int) -> None:
        # The sequence found no cached prediction, so its last token must be computed.
        source_slot, length = self._tree.match_prefix(slot, sequence.tokens, len(sequence.tokens) - 1)
        if source_slot == slot:
            return
        self._cache.clear_slot(slot)
        self._cache.copy_prefix(source_slot, slot, length)
        self._tree.append_tokens(slot, sequence.tokens[self._tree.get_length(slot) : length])
        if source_slot in self._evictable_slots:  # Mark it as the most recently used.
            self._evictable_slots[source_slot] = self._evictable_slots.pop(source_slot)

    def _record_chunk(self, chunk: ScheduledChunk) -> None:
        """Index and count a computed chunk, and save the slot's state if it completes a static prefix."""
        sequence, end = chunk.sequences[0], chunk.start_position + len(chunk.tokens)
        self._tree.append_tokens(chunk.slot, chunk.tokens)
        sequence.computed_prompt_tokens += max(0, min(end, sequence.prompt_length) - chunk.start_position)
        if end == sequence.static_prefix_length:
            state = self._cache.export_state(chunk.slot)
            self._prefix_store.save_state(sequence.tokens[:end], sequence.adapter_id, state)

    def _select_eviction_victim(self) -> int:
        """Return the evictable slot with the lowest ratio of unshared tokens to age.

        Under pure LRU, a burst of rating calls, each a few tokens long, would evict long reasoning paths.
        """
        ages = {slot: len(self._evictable_slots) - index for index, slot in enumerate(self._evictable_slots)}
        return min(ages, key=lambda slot: self._tree.count_unshared_tokens(slot) / ages[slot])

    def _evict_lru_slot(self) -> bool:
        """Evict the least recently used slot. Return False if no slot is evictable."""
        if not self._evictable_slots:
            return False
        self._evict_slot(next(iter(self._evictable_slots)))
        return True

    def _evict_slot(self, slot: int) -> None:
        del self._evictable_slots[slot]
        self._free_slot(slot)

    def _preempt_sequence(self) -> None:
        """Free the newest running sequence's slot. It is recomputed after another sequence finishes."""
        if len(self._running) == 1:
            raise MemoryError("a single request does not fit in the KV cache")
        sequence, slot = self._running.popitem()
        self._free_slot(slot)
        self._waiting.appendleft(sequence)
        self._admission_limit = len(self._running)

    def _free_slot(self, slot: int) -> None:
        self._cache.clear_slot(slot)
        self._tree.remove_slot(slot)
        self._free_slots.append(slot)
