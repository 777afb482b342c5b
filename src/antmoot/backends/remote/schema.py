"""The wire format of a chat completion, including the variants that real servers send."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    OnErrorOmit,
    TypeAdapter,
    field_validator,
)
from pydantic_core import to_json

from antmoot.core.text import split_thinking

PLACEHOLDER_LOGPROB = -9999
"""The value that OpenAI sends for a token that is too unlikely to have a log-probability."""
MIN_LABEL_PROBABILITY = 0.1
"""If the labels' total probability is lower, the model was about to generate something other than a label."""
LABEL_PADDING = " \t\r\n*\"'`(▁Ġ"

TokenCount = Annotated[int, Field(ge=0, lt=2**40)] | None
Dollars = Annotated[float, Field(ge=0, lt=2**40, strict=True)]


class _WireModel(BaseModel):
    model_config = ConfigDict(defer_build=True)


class _TokenDetails(_WireModel):
    cached_tokens: TokenCount = None
    cache_write_tokens: TokenCount = None
    reasoning_tokens: TokenCount = None


class WireUsage(_WireModel):
    """The `usage` object of a response."""

    prompt_tokens: TokenCount = None
    completion_tokens: TokenCount = None
    total_tokens: TokenCount = None
    prompt_tokens_details: _TokenDetails | None = None
    completion_tokens_details: _TokenDetails | None = None
    prompt_cache_hit_tokens: TokenCount = None
    reasoning_tokens: TokenCount = None
    cost: Dollars | Annotated[Any, AfterValidator(lambda _: None)] = Field(None, union_mode="left_to_right")
    """None if the reported value is not a valid dollar amount."""

    @property
    def cached_tokens(self) -> int:
        details = self.prompt_tokens_details
        return (details and details.cached_tokens) or self.prompt_cache_hit_tokens or 0

    @property
    def cache_write_tokens(self) -> int:
        details = self.prompt_tokens_details
        return (details and details.cache_write_tokens) or 0

    @property
    def generated_tokens(self) -> int:
        """All output tokens. Some servers report thinking only in the total, or in a separate field."""
        non_prompt_tokens = (self.total_tokens or 0) - self.prompt_tokens if self.prompt_tokens else 0
        return max(self.completion_tokens or 0, non_prompt_tokens, self._thinking_tokens)

    @property
    def includes_thinking(self) -> bool:
        return bool(self._thinking_tokens) or self.generated_tokens > (self.completion_tokens or math.inf)

    @property
    def _thinking_tokens(self) -> int:
        details = self.completion_tokens_details
        return (details and details.reasoning_tokens) or self.reasoning_tokens or 0


class _WirePart(_WireModel):
    type: str = "text"
    text: str | None = None
    summary: str | None = None
    thinking: str | Annotated[list[_WirePart], Field(fail_fast=True)] | None = None


def _join_text(content: str | list[_WirePart] | None) -> str:
    if isinstance(content, list):
        return "".join(part.text or part.summary or _join_text(part.thinking) for part in content)
    return content or ""


class WireFunction(_WireModel):
    name: str | None = None
    arguments: str = ""

    @field_validator("arguments", mode="before")
    @classmethod
    def _serialize_arguments(cls, value: object) -> str:
        """Accept the object that some servers send in place of its JSON text."""
        if value is None:
            return ""
        return value if isinstance(value, str) else to_json(value).decode()


class WireToolCall(_WireModel):
    """A tool call, or a fragment of one in a stream."""

    index: int | None = None
    id: str | None = None
    function: WireFunction = Field(default_factory=WireFunction)


class WireMessage(_WireModel):
    """An assistant message, or the delta of one in a stream."""

    content: str | Annotated[list[_WirePart], Field(fail_fast=True)] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[OnErrorOmit[_WirePart]] | None = None
    tool_calls: list[OnErrorOmit[WireToolCall]] | None = None

    def extract_texts(self) -> tuple[str, str]:
        """Return the thinking from dedicated fields and parts, and the content with its tags unparsed."""
        thinking = self.reasoning_content or self.reasoning or _join_text(self.reasoning_details)
        content = self.content
        if isinstance(content, list):
            thinking += _join_text([part for part in content if part.type != "text"])
            content = [part for part in content if part.type == "text"]
        return thinking, _join_text(content)

    @property
    def output_texts(self) -> list[str]:
        """All the generated text: the thinking, the content, and each tool call."""
        calls = [(call.function.name or "") + call.function.arguments for call in self.tool_calls or ()]
        return [*self.extract_texts(), *calls]

    def split(self) -> tuple[str | None, str]:
        """Return the thinking and the reply. The thinking is None if there is no field or tag for it."""
        separate_thinking, content = self.extract_texts()
        inline_thinking, reply = split_thinking(content)
        if not separate_thinking and reply == content:
            return None, reply
        return separate_thinking.strip() or inline_thinking, reply.lstrip()


class _TopLogprob(_WireModel):
    token: str
    logprob: float


class TokenLogprob(_WireModel):
    token: str = ""
    logprob: float | None = None
    top_logprobs: list[OnErrorOmit[_TopLogprob]] | None = None


class Logprobs(_WireModel):
    content: list[OnErrorOmit[TokenLogprob]] | None = None


class _ChoiceBase(_WireModel):
    finish_reason: str | None = None
    logprobs: Logprobs | Any = Field(default=None, union_mode="left_to_right")
    """A value in an unknown format is ignored, so that it does not invalidate the reply."""
    error: None = None

    @property
    def token_logprobs(self) -> list[TokenLogprob]:
        return (isinstance(self.logprobs, Logprobs) and self.logprobs.content) or []


class Choice(_ChoiceBase):
    message: WireMessage

    @property
    def mean_logprob(self) -> float | None:
        logprobs = [logprob for _, logprob in self._valid_logprobs]
        return math.fsum(logprobs) / len(logprobs) if logprobs else None

    @property
    def digit_surprisal(self) -> float:
        """The total negative log-probability of the tokens that contain a digit."""
        return math.fsum(-logprob for token, logprob in self._valid_logprobs if any(map(str.isdigit, token)))

    @property
    def _valid_logprobs(self) -> list[tuple[str, float]]:
        return [
            (entry.token, entry.logprob)
            for entry in self.token_logprobs
            if entry.logprob is not None and PLACEHOLDER_LOGPROB < entry.logprob <= 0
        ]

    @property
    def has_only_whitespace_tokens(self) -> bool:
        """Whether the server listed the tokens and all are whitespace, which explains an empty text."""
        return bool(self.token_logprobs) and not any(entry.token.strip() for entry in self.token_logprobs)

    def compute_label_probabilities(self, labels: Sequence[str]) -> dict[str, float]:
        """Return the labels' normalized probabilities at the first token that is not space or markup."""
        first_entry = next((entry for entry in self.token_logprobs if entry.token.strip(LABEL_PADDING)), None)
        labels_by_token = {label.strip().casefold(): label for label in labels}
        labels_by_token |= {label.strip(): label for label in labels}
        probabilities = dict.fromkeys(labels, 0.0)
        for candidate in (first_entry and first_entry.top_logprobs) or []:
            token = candidate.token.strip(LABEL_PADDING)
            if label := labels_by_token.get(token) or labels_by_token.get(token.casefold()):
                probabilities[label] += math.exp(min(candidate.logprob, 0))
        if (total := sum(probabilities.values())) >= MIN_LABEL_PROBABILITY:
            return {label: probability / total for label, probability in probabilities.items()}
        return {}


class Completion(_WireModel):
    """A complete response. A body with an error, or without choices, fails validation."""

    choices: list[Choice] = Field(min_length=1, fail_fast=True)
    usage: WireUsage | None = None
    system_fingerprint: str | None = None
    timings: Any = None
    """Marks llama.cpp, whose `usage` in a complete response covers only the first choice."""
    error: None = None


class _ChunkChoice(_ChoiceBase):
    index: int | None = None
    delta: WireMessage | None = None


class Chunk(_WireModel):
    """One event of a stream. An event with an error fails validation."""

    object: str | None = None
    choices: Annotated[list[_ChunkChoice], Field(fail_fast=True)] | None = None
    usage: WireUsage | None = None
    system_fingerprint: str | None = None
    error: None = None


class _TextDelta(TypedDict, total=False):
    content: str | None
    reasoning_content: str | None
    reasoning: str | None
    refusal: None
    reasoning_details: None
    tool_calls: None


class _TextChoice(TypedDict):
    index: int
    delta: _TextDelta
    finish_reason: NotRequired[None]
    logprobs: NotRequired[None]
    error: NotRequired[None]


class _TextChunk(TypedDict):
    """The subset of `Chunk` that carries only text. It validates several times faster."""

    choices: tuple[_TextChoice]
    object: NotRequired[Literal["chat.completion.chunk"]]
    usage: NotRequired[None]
    error: NotRequired[None]


@cache
def get_text_chunk_validator() -> Callable[[str], _TextChunk]:
    """Return a parser of the events that carry only text, as most do. Others raise `ValidationError`."""
    return TypeAdapter(_TextChunk).validator.validate_json
