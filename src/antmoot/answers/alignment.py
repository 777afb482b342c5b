"""Alignment of the items of several JSON arrays, in time linear in their total size."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from antmoot.answers.json_values import compute_json_key, join_pointer

_MAX_COLUMNS_PER_LEAF = 8
"""A leaf that occurs in more columns, such as a quantity of 1, does not identify an item."""

Column = dict[int, int]
"""The items that correspond to each other: the item's index, by the index of its array."""


def align_arrays(arrays: Sequence[Sequence[Any]]) -> list[Column]:
    """Group corresponding items: equal ones first, then those that share leaves, then by position."""
    keys = [[compute_json_key(item) for item in array] for array in arrays]
    # Arrays of one length in which values repeat are vectors, such as one flag for each input.
    if len(set(map(len, arrays))) == 1 and 2 * sum(len(set(row)) < len(row) for row in keys) > len(keys):
        return [dict.fromkeys(range(len(arrays)), index) for index in range(len(arrays[0]))]
    aligner = _Aligner()
    for array_index, array in enumerate(arrays):
        aligner.add_array(array_index, array, keys[array_index])
    return aligner.columns


def iterate_leaves(value: Any, pointer: str = "") -> Iterator[tuple[str, str]]:
    """Yield the pointer, without array indexes, and the key of each scalar in `value`."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from iterate_leaves(item, join_pointer(pointer, name))
    elif isinstance(value, list):
        for item in value:
            yield from iterate_leaves(item, pointer)
    else:
        yield pointer, compute_json_key(value)


class _Aligner:
    def __init__(self) -> None:
        self.columns: list[Column] = []
        self._columns_by_key: dict[tuple[str, int], int] = {}
        """The column of each occurrence of an item's key within an array."""
        self._columns_by_leaf: dict[tuple[str, str], set[int]] = defaultdict(set)
        self._successors: dict[int | None, int] = {}
        """The column that first followed each column, or the start of an array."""

    def add_array(self, array_index: int, array: Sequence[Any], keys: Sequence[str]) -> None:
        matches: dict[int, int] = {}

        def match(item_index: int, column: int | None) -> None:
            if column is not None and item_index not in matches and array_index not in self.columns[column]:
                matches[item_index] = column
                self.columns[column][array_index] = item_index

        key_counts: Counter[str] = Counter()
        occurrences = []
        for item_index, key in enumerate(keys):
            key_counts[key] += 1
            occurrences.append((key, key_counts[key]))
            match(item_index, self._columns_by_key.get(occurrences[-1]))
        # An item that matched by its key has the leaves that its column is already indexed by.
        leaves = {
            index: set(iterate_leaves(item)) for index, item in enumerate(array) if index not in matches
        }
        for _, item_index, column in sorted(self._find_overlaps(leaves) if self.columns else ()):
            match(item_index, column)
        for item_index, occurrence in enumerate(occurrences):
            previous_column = matches.get(item_index - 1)
            match(item_index, self._successors.get(previous_column))
            if item_index not in matches:
                self.columns.append({})
                match(item_index, len(self.columns) - 1)
            self._successors.setdefault(previous_column, matches[item_index])
            self._columns_by_key.setdefault(occurrence, matches[item_index])
            for leaf in leaves.get(item_index, ()):
                self._columns_by_leaf[leaf].add(matches[item_index])

    def _find_overlaps(self, leaves: Mapping[int, set[tuple[str, str]]]) -> Iterator[tuple[int, int, int]]:
        """Yield the negated count of shared leaves, the item's index and the column, if a third is shared."""
        for item_index, item_leaves in leaves.items():
            postings = [self._columns_by_leaf.get(leaf, set()) for leaf in item_leaves]
            postings = [columns for columns in postings if len(columns) <= _MAX_COLUMNS_PER_LEAF]
            for column, count in Counter(column for columns in postings for column in columns).items():
                if 3 * count >= len(postings):
                    yield -count, item_index, column
