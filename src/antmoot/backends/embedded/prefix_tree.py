"""An index of the token prefixes that each slot of the KV cache holds."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from antmoot.backends.embedded.sampling import Prediction


@dataclass(eq=False, slots=True)
class TrieNode:
    """One cached prefix, which ends with `token` and is held by `slots`."""

    token: int
    slots: set[int] = field(default_factory=set)
    children: dict[int, TrieNode] = field(default_factory=dict)
    prediction: Prediction | None = None
    """Set by the last request that computed the next token's distribution."""

    def find_descendant(self, tokens: Iterable[int]) -> TrieNode | None:
        """Return the node of this prefix followed by `tokens`, if it is cached."""
        node = self
        for token in tokens:
            if token not in node.children:
                return None
            node = node.children[token]
        return node


class PrefixTree:
    """A trie with one node per distinct cached prefix."""

    def __init__(self) -> None:
        self._roots: defaultdict[str, TrieNode] = defaultdict(lambda: TrieNode(-1))
        self._paths: dict[int, list[TrieNode]] = {}
        """For each slot, the nodes from its root to its last token."""

    def get_root(self, adapter_id: str) -> TrieNode:
        """Each adapter has its own root, because KV values depend on the adapter."""
        return self._roots[adapter_id]

    def add_slot(self, slot: int, adapter_id: str = "") -> None:
        """Register an empty slot."""
        self._paths[slot] = [self.get_root(adapter_id)]

    def remove_slot(self, slot: int) -> None:
        """Unregister `slot`, and delete the nodes that no other slot holds."""
        path = self._paths.pop(slot)
        while len(path) > 1:
            node = path.pop()
            node.slots.remove(slot)
            if not node.slots:
                del path[-1].children[node.token]

    def append_tokens(self, slot: int, tokens: Iterable[int]) -> None:
        path = self._paths[slot]
        for token in tokens:
            children = path[-1].children
            if token not in children:
                children[token] = TrieNode(token)
            children[token].slots.add(slot)
            path.append(children[token])

    def get_length(self, slot: int) -> int:
        return len(self._paths[slot]) - 1

    def get_last_node(self, slot: int) -> TrieNode:
        return self._paths[slot][-1]

    def count_unshared_tokens(self, slot: int) -> int:
        """Return the number of trailing tokens of `slot` that no other slot holds."""
        path = self._paths[slot]
        return len(path) - bisect_left(path, True, lo=1, key=lambda node: len(node.slots) == 1)

    def match_prefix(self, slot: int, tokens: Sequence[int], max_length: int) -> tuple[int, int]:
        """Return a slot that holds the longest cached prefix of `tokens[:max_length]`, and that length.

        The content of `slot` must be a prefix of `tokens`. It is returned if no other slot holds more.
        """
        node, length, matching_slot = self.get_last_node(slot), self.get_length(slot), slot
        while length < max_length and tokens[length] in node.children:
            node, length = node.children[tokens[length]], length + 1
            matching_slot = next(iter(node.slots))
        return matching_slot, length
