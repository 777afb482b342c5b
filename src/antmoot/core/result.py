"""The result of one question, and the reasons for which a run stops."""

from typing import Any, Literal, TypedDict

from pydantic import BaseModel, Field, JsonValue

from antmoot.core.question import Question, ToolCall
from antmoot.core.solution import append_unit
from antmoot.core.trace import Trace
from antmoot.core.usage import Usage


class Vote(TypedDict):
    """One distinct answer, and its share of the attempts from 0 to 1."""

    answer: str
    share: float


class Result(BaseModel, frozen=True):
    """The answer to one question, with its usage and trace. It serializes to a versioned JSON document."""

    version: Literal[1, 2] = 2
    answer: str | None
    """None if no answer was readable, passed the check, or reached `min_confidence`."""
    value: Any = Field(default=None, repr=False)
    """The parsed object of a JSON answer or of tool calls, and otherwise `answer`. It is an instance of
    the type that `output=` named, if any, until the result is stored."""
    unit: str | None = None
    """The unit or currency that came with a number, as the model wrote it."""
    reasoning: str
    confidence: float | None
    """The strategy's support for the answer, from 0 to 1. It is a probability if `is_calibrated`."""
    field_confidence: dict[str, float] = Field(default={}, repr=False)
    """The support for each field of a JSON answer, from 0 to 1, by JSON Pointer."""
    votes: list[Vote] = Field(default=[], repr=False)
    """The answers that no check rejected. The chosen one is first, even if it is withheld."""
    verified: bool | None = None
    """The verdict of the user's check, or None without one."""
    stop: str
    """Why the run ended: a key of `STOP_DESCRIPTIONS` for the built-in strategies."""
    error: str | None = None
    """The message of the failure that ended the run early."""
    warnings: list[str] = []
    """Ways in which the result is degraded, such as failed calls."""
    usage: Usage
    seconds: float
    question: Question = Field(repr=False)
    strategy: str
    options: dict[str, JsonValue] = Field(default={}, repr=False)
    models: list[str]
    seed: int
    details: dict[str, JsonValue] = Field(default={}, repr=False)
    """Metrics that are specific to the strategy."""
    trace: Trace = Field(repr=False)

    @property
    def answer_with_unit(self) -> str | None:
        """`answer` and its `unit`, as in "72 km/h". This is the text to show and to grade."""
        return self.answer and append_unit(self.answer, self.unit)

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        """The winning calls, if the question has tools and the model called any."""
        has_calls = self.question.kind == "tools" and isinstance(self.value, list)
        return tuple(ToolCall(**call) for call in self.value) if has_calls else ()

    @property
    def is_withheld(self) -> bool:
        """Whether the reasoning ends in an answer whose confidence was below `min_confidence`."""
        return self.answer is None and self.confidence is not None

    @property
    def is_calibrated(self) -> bool:
        """Whether `confidence` is a probability that was fitted on questions like this one."""
        return bool(self.details.get("calibrated"))

    def _repr_html_(self) -> str:
        """Render the viewer in a notebook. This upward import is an exception in the import contract."""
        from antmoot.report.viewer import notebook_frame

        return notebook_frame(self)


STOP_DESCRIPTIONS = {
    "finished": "the reasoning reached an answer",
    "accepted": "the solution was accepted on review",
    "verified": "an answer passed the check",
    "unanimous": "the final solutions all agreed",
    "agreed": "enough attempts agreed",
    "majority": "most of the trees agreed",
    "vote": "the vote decided",
    "judged": "a judge chose",
    "ruled": "the moderator chose",
    "unopposed": "only one side reached an answer",
    "revisions": "the last revision was reached",
    "converged": "the strongest path stopped changing",
    "iterations": "the last iteration was reached",
    "confident": "the answer was likely enough",
    "hopeless": "more attempts were unlikely to help",
    "attempts": "the last attempt was made",
    "unsure": "no answer reached the confidence asked for",
    "chat": "the message needed no search",
    "fallback": "the method's choice had no usable answer, so its other attempts voted",
    "check_failed": "no answer passed the check",
    "no_answer": "no reply held a readable answer",
    "max_calls": "--max-calls was reached",
    "max_tokens": "--max-tokens was reached",
    "max_cost": "--max-cost was reached",
    "timeout": "--timeout was reached",
    "error": "a model failed",
}
