"""Detection of static prefixes: the instructions and examples at the start of a built-in prompt."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import takewhile

from antmoot.core.errors import FatalError
from antmoot.core.ports import Request
from antmoot.core.question import Message

type StaticPrompts = Callable[[str], Iterable[tuple[Message, ...]]]
"""Builds the built-in prompts for a question text, always in the same order."""


def find_static_prefixes(
    static_prompts: StaticPrompts, tokenize: Callable[[Request], list[int]]
) -> list[list[int]]:
    """Return the leading tokens of each prompt that do not depend on the question text."""
    prefixes = []
    with suppress(FatalError):  # A chat template that rejects these prompts may still accept others.
        for variants in zip(static_prompts("a"), static_prompts("1"), strict=True):
            first, second = (tokenize(Request(messages)) for messages in variants)
            equal_pairs = takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))
            prefixes.append([token for token, _ in equal_pairs])
    return prefixes


def match_static_prefix(tokens: Sequence[int], prefixes: Iterable[list[int]]) -> int:
    """Return the length of the first of `prefixes` that is a proper prefix of `tokens`, or 0."""
    return next((len(prefix) for prefix in prefixes if tokens[:-1][: len(prefix)] == prefix), 0)
