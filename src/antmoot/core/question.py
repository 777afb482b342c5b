"""A question, and the messages of a conversation."""

import hashlib
import json
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import field, replace
from itertools import groupby
from string import ascii_uppercase
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field
from pydantic.dataclasses import dataclass
from pydantic.json_schema import SkipJsonSchema

from antmoot.core.errors import InputError

MAX_CHARACTERS = 1_000_000

Kind = Literal["number", "math", "choice", "text", "open", "code", "label", "json", "tools"]
PromptStyle = Literal["brief", "detailed"]
Check = Callable[[str], bool | Awaitable[bool]]
"""A user's predicate on the text of an answer. An `AssertionError` rejects the answer with a message."""
KeyFunction = Callable[[str], Hashable | Awaitable[Hashable]]
"""A user's function of the text of an answer. Answers with equal keys vote together."""

OMIT_IF_EMPTY = Field(exclude_if=lambda value: not value)
_STRICT_FIELDS = ConfigDict(extra="forbid")
"""Without it, a misspelled keyword such as `choice=` would be ignored."""


@dataclass(frozen=True, config=_STRICT_FIELDS)
class Tool:
    """A function that a model may call. antmoot never executes it."""

    name: str
    description: str = ""
    parameters: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """The JSON Schema of the arguments."""


@dataclass(frozen=True)
class ToolCall:
    """A model's call of a `Tool`."""

    name: str
    arguments: str
    """JSON text, as the model wrote it."""
    id: str = ""


@dataclass(frozen=True)
class Message:
    """One turn of a conversation."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str
    tool_calls: Annotated[tuple[ToolCall, ...], OMIT_IF_EMPTY] = ()
    """The calls that an assistant message makes."""
    tool_call_id: Annotated[str, OMIT_IF_EMPTY] = ""
    """The call whose result a tool message holds."""


def merge_consecutive_roles(messages: Iterable[Message], *, system: bool = True) -> list[Message]:
    """Join consecutive messages of one role, as many chat templates require.

    If `system` is False, system messages become user messages.
    """
    turns = (
        replace(turn, role="user") if turn.role == "system" and not system else turn for turn in messages
    )
    groups = (list(group) for _, group in groupby(turns, lambda turn: (turn.role, turn.tool_call_id)))
    return [
        replace(
            group[0],
            content="\n\n".join(turn.content for turn in group),
            tool_calls=tuple(call for turn in group for call in turn.tool_calls),
        )
        for group in groups
    ]


@dataclass(frozen=True, config=_STRICT_FIELDS)
class Question:
    """A question to answer.

    Args:
        text: The question itself.
        choices: Options to choose from, which are lettered from A.
        context: Passages to answer from.
        history: The earlier messages of a conversation, including any system prompt.
        kind: The type of the answer. If None, it is inferred from the question.
        labels: A closed set of answers, for the kind "label".
        json_schema: The JSON Schema of the answer, for the kind "json".
        tools: The functions that the model may call, for the kind "tools".
        tool_choice: "auto", "required", "none", or the name of the tool to call.
        tool_turns: Messages that follow `text`: the model's tool calls and their results.
        is_kind_inferred: Whether `kind` is a guess, which may affect the cost but not the answer's meaning.
        is_prompt_fixed: Whether the model gets these messages unchanged, and the answer is its whole reply.
            A system prompt in `history` implies this, unless the type of the answer is declared.
        output_annotation: The Python type that `output=` named, such as a pydantic model. It is not stored.
        prompt_style: How the built-in prompt asks for reasoning. The engine sets it, and it is not stored.
    """

    text: str
    choices: Sequence[str] = ()
    context: Sequence[str] = ()
    history: Sequence[Message] = ()
    kind: Kind | None = None
    labels: Annotated[Sequence[str], OMIT_IF_EMPTY] = ()
    json_schema: Annotated[Mapping[str, Any] | None, OMIT_IF_EMPTY] = field(default=None, hash=False)
    tools: Annotated[Sequence[Tool], OMIT_IF_EMPTY] = ()
    tool_choice: Annotated[str, Field(exclude_if=lambda value: value == "auto")] = "auto"
    tool_turns: Annotated[Sequence[Message], OMIT_IF_EMPTY] = ()
    is_kind_inferred: Annotated[bool, OMIT_IF_EMPTY] = field(default=False, compare=False)
    is_prompt_fixed: Annotated[bool, OMIT_IF_EMPTY] = False
    output_annotation: Annotated[SkipJsonSchema[Any], Field(exclude=True)] = field(
        default=None, compare=False, repr=False
    )
    prompt_style: Annotated[SkipJsonSchema[PromptStyle], Field(exclude=True)] = field(
        default="brief", compare=False, repr=False
    )

    @property
    def is_follow_up(self) -> bool:
        """Whether the question continues a conversation."""
        return any(turn.role != "system" for turn in self.history)

    def validate(self) -> None:
        """Raise an `InputError` if the question is empty, too large or not valid Unicode."""
        if not self.text.strip():
            raise InputError("the question is empty")
        parts = [self.text, *self.choices, *self.context, *self.labels]
        parts += [turn.content for turn in (*self.history, *self.tool_turns)]
        if sum(map(len, parts)) > MAX_CHARACTERS:
            raise InputError(f"the question is too long: the limit is {MAX_CHARACTERS:,} characters in all")
        if len(self.choices) > len(ascii_uppercase):
            raise InputError(f"the question has {len(self.choices)} choices: the limit is 26")
        try:
            "".join(parts).encode()
        except UnicodeEncodeError as error:
            raise InputError("the question is not valid UTF-8 text") from error


def compute_question_id(question: Question) -> str:
    """Return a hash that is equal for copies of a question that differ in case, spacing or choice order.

    This is the one definition of "the same question". `trained_on.json` stores these hashes.
    """
    words = " ".join([*question.context, question.text, *sorted(question.choices)]).casefold().split()
    return hashlib.blake2b(json.dumps(words).encode(), digest_size=8).hexdigest()
