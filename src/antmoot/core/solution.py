"""One attempt at a question, and the answer extracted from it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

from antmoot.core.ports import Reply


def append_unit(text: str, unit: str | None) -> str:
    """Return `text` with `unit`, if `text` is a plain number. Any other text already has its unit."""
    if not unit or unit == "%" or not re.fullmatch(r"-?[\d./]+", text):
        return text
    if sign := re.match(r"[A-Z]{0,2}\$|[£¥₹]", unit):  # These signs precede the number.
        return f"{'-' * text.startswith('-')}{sign[0]}{text.removeprefix('-')}{unit[sign.end() :]}"
    return f"{text} {unit}"


class FieldVoter(Protocol):
    """Votes on each field of a record separately. Solutions without an answer abstain."""

    def merge(self, solutions: Sequence[Solution], weights: Sequence[float]) -> Solution | None:
        """Return the record of each field's winner, with a confidence. None defers to whole records."""

    def count_top_votes(self, solutions: Sequence[Solution]) -> tuple[int, int]:
        """Return the vote counts of the two most frequent values of the least certain field."""


@dataclass(frozen=True)
class Answer:
    text: str
    """As the user sees it: a number in plain ASCII, a choice's letter, or the model's own words."""
    key: str
    """Equal for answers that mean the same. Votes are counted on it."""
    unit: str | None = None
    """The unit or currency that came with a number, as the model wrote it."""

    @property
    def text_with_unit(self) -> str:
        return append_unit(self.text, self.unit)


@dataclass(frozen=True, kw_only=True)
class RecordAnswer(Answer):
    """An answer whose fields vote separately."""

    field_voter: FieldVoter = field(compare=False, repr=False)


@dataclass(frozen=True)
class Solution:
    """Reasoning and its answer. A strategy returns one, and the engine turns it into a `Result`."""

    reasoning: str
    answer: Answer | None
    """None if the reply was truncated or unreadable. The solution then abstains from votes."""
    confidence: float | None = None
    verified: bool | None = None
    """The verdict of the user's check, or None without one."""
    call: str = ""
    """The trace path of the call that generated it."""
    stop: str = "finished"
    """The stop reason, if the strategy returns this solution."""
    withheld: bool = False
    """Whether the confidence is too low for the answer to be returned."""
    reply: Reply | None = field(default=None, compare=False, repr=False)
    """The reply that it was read from, whose log-probabilities and hidden states a verifier may use."""
    votes: Sequence[tuple[str, float]] = field(default=(), compare=False, repr=False)
    """Answer texts and their shares, best first, for `Result.votes`. If empty, the attempts are counted."""

    @property
    def is_valid(self) -> bool:
        """Whether there is an answer that the user's check has not rejected."""
        return self.answer is not None and self.verified is not False

    def with_stop_reason(self, stop: str) -> Self:
        return replace(self, stop=stop)

    def with_confidence(self, confidence: float | None) -> Self:
        return replace(self, confidence=confidence)
