"""The interfaces through which a strategy reaches a model, an embedder and a sandbox."""

# Lets inspect.signature work without the slow imports under TYPE_CHECKING.
from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol

from antmoot.core.question import Message, Tool, ToolCall
from antmoot.core.usage import Price, Usage

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Vectors = NDArray[np.float32]

Finish = Literal["stop", "length", "refusal", "abandoned"]
ReasoningEffort = Literal["none", "low", "medium", "high"]

STEP_STATISTICS = ("token_count", "entropy", "logprob")
"""The first columns of `Reply.step_states`. Entropy and log-probability are means over the line's tokens."""

is_merging_allowed: ContextVar[bool] = ContextVar("is_merging_allowed", default=True)
"""Whether concurrent samples may share a request. Merged samples lose their own seeds and prompt costs, and
end together."""


@dataclass(frozen=True)
class Projection:
    """A linear map that a backend applies to its last layer's hidden states."""

    identity: str
    matrix: Vectors | None = field(default=None, compare=False)
    """The shape is (hidden size, output count). None returns the hidden states themselves."""


@dataclass(frozen=True)
class Request:
    """One completion request to a model."""

    messages: tuple[Message, ...]
    max_tokens: int = 2048
    """The limit on the visible reply. A backend adds tokens for a reasoning model's thinking."""
    temperature: float = 0.0
    top_p: float = 1.0
    stop: tuple[str, ...] = ()
    prefill: str = ""
    """The start of the reply, which `Reply.text` continues. Ignored unless `Model.prefills` is true."""
    labels: tuple[str, ...] = ()
    """Single-token replies whose probabilities are requested. A backend without them returns only text."""
    return_logprobs: bool = False
    """Whether to fill `Reply.logprob` and the entropies, as far as the backend can."""
    should_abort: Callable[[str], bool] | None = None
    """A predicate on the complete lines generated so far. If it returns True, the backend may stop with
    `finish="abandoned"`."""
    seed: int = 0
    """Set by `Run.ask`. It is 0 for a greedy request, so that identical requests compare equal."""
    reserved_tokens: int | None = None
    """Set by `Run.ask`: a hard limit on completion tokens, including thinking."""
    affinity_key: int = 0
    """Set by `Run.ask`: equal for all calls of one question, so that they reach the same replica's cache."""
    reasoning_effort: ReasoningEffort | None = None
    """How much the model thinks. None uses the strategy's setting, and then the model's."""
    json_schema: Mapping[str, Any] | None = field(default=None, hash=False)
    """Constrains the reply to this JSON Schema, if the backend can. The caller validates the reply anyway."""
    allowed_texts: tuple[str, ...] = ()
    """Constrains the reply to one of these strings, if the backend can."""
    tools: tuple[Tool, ...] = ()
    tool_choice: str = "auto"
    """One of "auto", "required", "none", or the name of the tool to call."""
    projection: Projection | None = None
    """Requests `Reply.step_states`. Only an embedded model has hidden states."""
    on_text: Callable[[str], object] | None = field(default=None, compare=False)
    """Called on the event loop with each new piece of the reply, if the backend streams. The pieces form a
    prefix of `Reply.text`, which may be empty: the caller takes the remainder from the reply."""


@dataclass(frozen=True)
class Reply:
    """A model's response to one `Request`."""

    text: str
    usage: Usage
    finish: Finish = "stop"
    thinking: str = ""
    labels: Mapping[str, float] = field(default_factory=dict)
    """The probability of each requested label, normalized over those labels."""
    logprob: float | None = None
    """The mean log-probability of the generated tokens."""
    warnings: tuple[str, ...] = ()
    replayed: bool = False
    """Whether the reply came from a journal."""
    seconds: float | None = None
    """Set by a journal: the duration of the original call, by which the run's clock advances."""
    call: str = ""
    """Set by `Run.ask`: this call's path in the trace."""
    entropy: float | None = None
    """The mean entropy of the next-token distribution, in nats."""
    digit_entropy: float | None = None
    """The entropy summed over tokens that contain a digit. A backend that has only the sampled tokens'
    log-probabilities estimates it from those."""
    tool_calls: tuple[ToolCall, ...] = ()
    step_states: Vectors | None = field(default=None, compare=False, repr=False)
    """One row per non-blank line of `text`: `STEP_STATISTICS`, then the projection of the line's mean
    hidden state."""


class Model(Protocol):
    """A language model. It may also have a `capacity` property, which `get_capacity` reads."""

    @property
    def name(self) -> str:
        """The name that the user gave the model."""

    @property
    def identity(self) -> str:
        """The identifier of the weights, or of the server and its model. It contains no secret."""

    @property
    def price(self) -> Price | None:
        """The token prices, or None if they are unknown."""

    @property
    def prefills(self) -> bool:
        """Whether the model continues `Request.prefill`."""

    def quote(self, request: Request) -> Usage:
        """Return upper bounds on the prompt and completion tokens of `request`."""

    async def complete(self, request: Request) -> Reply:
        """Send `request` once, without retries.

        Raises:
            ModelError: The call failed.
            CallCancelled: The task was cancelled after the request was sent.
        """

    async def close(self) -> None:
        """Release the model's connections and memory."""


@dataclass(frozen=True)
class Capacity:
    """The current concurrency limits of a model's backend."""

    max_concurrent_requests: float | None = None
    """A server's current limit, or None for a model in this process."""
    kv_cache_tokens: int = 0
    """The size of an in-process model's KV cache."""
    server_key: Hashable = None
    """Equal for models that share one server's limit."""
    gpu_batch_size: int = 0
    """The number of requests that an in-process model decodes at once on a GPU, or 0 on a CPU."""
    default_thinking: bool | None = None
    """Whether the model thinks by default, or None if a request cannot switch its thinking."""

    @property
    def is_in_process(self) -> bool:
        return self.max_concurrent_requests is None


def get_capacity(model: Model) -> Capacity:
    """Return the model's `capacity`, or the default for a model that declares none."""
    capacity: Capacity = getattr(model, "capacity", Capacity())
    return capacity


def get_reasoning_effort(model: Model) -> ReasoningEffort | None:
    """Return the `reasoning_effort` of the model's config entry, which applies if a request sets none."""
    return getattr(model, "reasoning_effort", None)


@dataclass
class ModelWrapper:
    """Base class of models that add behaviour to `complete`. It does not own or close the wrapped model."""

    model: Model

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def identity(self) -> str:
        return self.model.identity

    @property
    def price(self) -> Price | None:
        return self.model.price

    @property
    def prefills(self) -> bool:
        return self.model.prefills

    @property
    def capacity(self) -> Capacity:
        return get_capacity(self.model)

    @property
    def reasoning_effort(self) -> ReasoningEffort | None:
        return get_reasoning_effort(self.model)

    def quote(self, request: Request) -> Usage:
        return self.model.quote(request)

    async def close(self) -> None:
        pass


class Embedder(Protocol):
    async def embed(self, texts: Sequence[str]) -> Vectors:
        """Return one unit-length row for each text."""


@dataclass(frozen=True)
class Execution:
    """The standard output of a program, and its error message if it failed."""

    output: str
    error: str | None = None


class Sandbox(Protocol):
    async def execute(self, program: str) -> Execution:
        """Run model-written Python without access to files, the network or the environment."""
