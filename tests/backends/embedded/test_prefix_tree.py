"""The prefix tree, checked against plain lists under random operations."""

from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, consumes, invariant, rule

from antmoot.backends.embedded.prefix_tree import PrefixTree

TOKEN_LISTS = st.lists(st.integers(0, 1), max_size=6)


def get_common_length(first, second):
    return max(end for end in range(len(first) + 1) if first[:end] == second[:end])


def count_descendants(node):
    return sum(1 + count_descendants(child) for child in node.children.values())


class PrefixTreeMachine(RuleBasedStateMachine):
    slots = Bundle("slots")

    def __init__(self):
        super().__init__()
        self.tree = PrefixTree()
        self.paths = {}
        """For each slot, its adapter id followed by its tokens."""
        self.roots = {}

    @rule(target=slots, adapter_id=st.sampled_from(["", "", "a"]), tokens=TOKEN_LISTS)
    def add_slot(self, adapter_id, tokens):
        slot = min(set(range(len(self.paths) + 1)) - self.paths.keys())  # Slot numbers are reused.
        self.tree.add_slot(slot, adapter_id)
        self.paths[slot], self.roots[adapter_id] = [adapter_id], self.tree.get_last_node(slot)
        self.append_tokens(slot, tokens)
        return slot

    @rule(slot=slots, tokens=TOKEN_LISTS)
    def append_tokens(self, slot, tokens):
        self.tree.append_tokens(slot, tokens)
        self.paths[slot] += tokens

    @rule(slot=consumes(slots))
    def remove_slot(self, slot):
        self.tree.remove_slot(slot)
        del self.paths[slot]

    @rule(slot=slots, suffix=TOKEN_LISTS, excluded_count=st.integers(0, 1))
    def match_prefix(self, slot, suffix, excluded_count):
        query = self.paths[slot] + suffix
        matchable = self.paths[slot] + suffix[: len(suffix) - excluded_count]
        matching_slot, length = self.tree.match_prefix(slot, query[1:], len(matchable) - 1)
        lengths = {other: get_common_length(matchable, path) - 1 for other, path in self.paths.items()}
        assert length == lengths[matching_slot] == max(lengths.values())

    @invariant()
    def check_lengths_and_unshared_counts(self):
        for slot, path in self.paths.items():
            lengths = [get_common_length(path, self.paths[other]) for other in self.paths.keys() - {slot}]
            assert self.tree.get_length(slot) == len(path) - 1
            assert self.tree.count_unshared_tokens(slot) == len(path) - max([1, *lengths])

    @invariant()
    def check_one_node_per_distinct_prefix(self):
        prefixes = {tuple(path[:end]) for path in self.paths.values() for end in range(2, len(path) + 1)}
        assert sum(map(count_descendants, self.roots.values())) == len(prefixes)


TestPrefixTree = PrefixTreeMachine.TestCase
TestPrefixTree.settings = settings(derandomize=True, deadline=None, database=None, stateful_step_count=25)


@settings(derandomize=True, deadline=None)
@given(contents=st.lists(TOKEN_LISTS, max_size=6), removed=st.sets(st.integers(0, 5)), query=TOKEN_LISTS)
def test_match_prefix_ignores_removed_slots(contents, removed, query):
    tree = PrefixTree()
    for slot, tokens in enumerate(contents):
        tree.add_slot(slot)
        tree.append_tokens(slot, tokens)
    for slot in removed & set(range(len(contents))):
        tree.remove_slot(slot)
    tree.add_slot(99)
    retained = [tokens for slot, tokens in enumerate(contents) if slot not in removed]
    matching_slot, length = tree.match_prefix(99, query, len(query))
    assert length == max((get_common_length(query, tokens) for tokens in retained), default=0)
    assert not length or (matching_slot not in removed and contents[matching_slot][:length] == query[:length])
