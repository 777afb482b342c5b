"""The record of a run: every call sent, and the steps that the strategy recorded.

A path such as `2.0.1` locates an event in the strategy's control flow. It does not depend on timing.
"""

from typing import Annotated

from pydantic import BaseModel, JsonValue

from antmoot.core.ports import Finish
from antmoot.core.question import OMIT_IF_EMPTY, Message, ToolCall
from antmoot.core.usage import Usage


class Call(BaseModel, frozen=True):
    """One request. A retry is another `Call` with the same path."""

    path: str
    purpose: str
    model: str
    messages: tuple[Message, ...]
    prefill: str = ""
    temperature: float
    seed: int
    text: str = ""
    thinking: str = ""
    tool_calls: Annotated[tuple[ToolCall, ...], OMIT_IF_EMPTY] = ()
    labels: dict[str, float] = {}
    finish: Finish | None = None
    error: str | None = None
    usage: Usage
    replayed: bool = False
    start: float
    """Seconds since the run began."""
    end: float


class Note(BaseModel, frozen=True):
    """A step of the strategy, such as a thought, a gate's selection or a vote."""

    path: str
    kind: str
    data: dict[str, JsonValue]
    time: float


class Trace(BaseModel):
    calls: list[Call] = []
    notes: list[Note] = []

    @property
    def usage(self) -> Usage:
        return Usage.total(call.usage for call in self.calls)

    def sort_by_path(self) -> Trace:
        return Trace(
            calls=sorted(self.calls, key=lambda call: parse_path(call.path)),
            notes=sorted(self.notes, key=lambda note: parse_path(note.path)),
        )


def parse_path(path: str) -> list[int]:
    """Return the indexes of a trace path, which sort in launch order."""
    return [int(part) for part in path.split(".") if part]
