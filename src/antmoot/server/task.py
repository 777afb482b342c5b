"""The types that pass between an API module and the pipeline. They do not depend on the client's API.

"Upstream" is the remote model's server. It speaks Chat Completions, whichever API the client uses.
"""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from antmoot.backends.remote.proxy import Document
from antmoot.core.budget import Budget
from antmoot.core.ports import ReasoningEffort
from antmoot.core.question import Kind, Message, Question, Tool, ToolCall
from antmoot.core.result import Result
from antmoot.core.trace import Call, Note
from antmoot.core.usage import Usage


@dataclass(frozen=True, kw_only=True)
class Task:
    """One decoded request."""

    model: str | None
    """A strategy, `plain`, or the backend model's name. None selects the server's default."""
    messages: Sequence[Message] = ()
    """The text and the tool calls of the conversation."""
    question: Question | None = None
    """Replaces `messages`. The strategy solves it unchanged, and only `Output.result` is filled."""
    kind: Kind | None = None
    """Declares the kind of answer, which permits antmoot to add its own instructions to `messages`."""
    options: Mapping[str, object] = field(default_factory=dict)
    budget: Budget = field(default_factory=Budget)
    max_tokens: int | None = None
    """The limit on the content. It does not limit the search."""
    stop: tuple[str, ...] = ()
    sampling: Mapping[str, Any] = field(default_factory=dict)
    """`temperature` and `top_p`, where the client set them."""
    seed: int | None = None
    choice_count: int = 1
    json_schema: Mapping[str, Any] | None = None
    """Requires the content to be JSON that is valid under this schema."""
    tools: Sequence[Tool] = ()
    tool_choice: str = "auto"
    """As in `Question`."""
    allows_parallel_calls: bool = True
    reasoning_effort: ReasoningEffort | None = None
    forwarded_fields: Mapping[str, Any] = field(default_factory=dict)
    """Fields such as `store`, which are added to every upstream call of a search."""
    stream: bool = False
    user: str | None = None
    """Distinguishes the clients at one address in the queue."""
    proxy_feature: str | None = None
    """The name of a requested feature, such as "logprobs", that only the upstream server supports."""
    unused_fields: Sequence[str] = ()
    """The request's fields that no attribute above represents."""
    upstream_body: Document = field(default_factory=dict)
    """The request to send upstream if the task is proxied."""
    dropped_fields: Sequence[str] = ()
    """The request's fields that `upstream_body` omits because they are not known to be safe."""

    @property
    def has_question(self) -> bool:
        """Whether there is a user message, and the conversation ends with it or with a tool's result."""
        roles = [message.role for message in self.messages if message.role != "system"]
        return "user" in roles and roles[-1] != "assistant"

    @property
    def is_structured(self) -> bool:
        return bool(self.tools) or self.json_schema is not None

    def choose_seed(self) -> int:
        """Return `seed` if it is set, 0 at temperature 0, and otherwise a random seed."""
        if self.seed is not None:
            return self.seed
        return 0 if self.sampling.get("temperature") == 0 else random.getrandbits(31)


@dataclass(frozen=True)
class Output:
    """The response to a `Task`."""

    content: str = ""
    finish: Literal["stop", "length", "content_filter"] = "stop"
    stop_string: str | None = None
    """The stop string at which `content` was truncated, if it is known."""
    tool_calls: Sequence[ToolCall] = ()
    reasoning: str = ""
    """The solution's reasoning, if `content` omits it."""
    is_refusal: bool = False
    """Whether `content` explains why there is no answer."""
    warnings: Sequence[str] = ()
    usage: Usage | None = None
    """The total of all calls. None if the usage in `upstream_response` is to be reported unchanged."""
    metadata: Mapping[str, object] = field(default_factory=dict)
    """The value of the response's `antmoot` field."""
    result: Result | None = None
    """The result of `Task.question`."""
    upstream_response: Document | None = None
    """Replaces `content` for a proxied task. If its chunks were streamed, it holds only `usage`."""


@dataclass(frozen=True)
class UpstreamChunk:
    """One chunk of a proxied stream."""

    document: Document


@dataclass(frozen=True)
class TextDelta:
    """A piece of an embedded model's reply. The pieces form a prefix of `Output.content`."""

    text: str


StreamEvent = Call | Note | UpstreamChunk | TextDelta
"""What the pipeline reports before the `Output` of a task whose `stream` is set."""
