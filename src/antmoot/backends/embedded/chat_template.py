"""Encodes a request as prompt tokens, with the model's chat template."""

import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from antmoot.backends.embedded.bindings import Vocabulary
from antmoot.backends.embedded.jinja_template import compile_template
from antmoot.backends.embedded.tool_prompts import (
    CALL_OPEN,
    ToolSupport,
    inline_tools,
    serialize_messages,
    serialize_tool,
)
from antmoot.core.errors import FatalError
from antmoot.core.ports import ReasoningEffort, Request
from antmoot.core.question import Message, Tool, ToolCall, merge_consecutive_roles
from antmoot.core.text import THINK_CLOSE, THINK_OPEN, ThinkingTags, find_thinking_tags

DEFAULT_TEMPLATE = "{% for m in messages %}{{ m.role | title }}: {{ m.content }}\n\n{% endfor %}Assistant:\n"
"""The template for base models, which do not provide one."""
OPT_IN_THINKING_ARCHITECTURES = ("smollm3",)
"""The default model's family thinks only on request, because thinking takes minutes on a CPU."""
GREETING = Message("user", "Hi")


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    opens_thinking: bool
    """Whether the prompt ends inside an open thinking block."""


class ChatFormat:
    """A model's chat template and tokenizer. Control tokens in message content are encoded as text.

    What a template supports is detected by rendering probe conversations.
    """

    def __init__(self, vocabulary: Vocabulary, architecture: str = "") -> None:
        self._vocabulary = vocabulary
        self.stop_strings = () if vocabulary.chat_template else ("\nUser:",)
        self._control_token_pattern = re.compile(
            "|".join(re.escape(text) for text in vocabulary.control_token_texts if text) or "(?!)"
        )
        self._delimiter = secrets.token_hex(16)
        self._template = compile_template(
            vocabulary.chat_template or DEFAULT_TEMPLATE,
            bos_token=vocabulary.get_token_text(vocabulary.bos),
            eos_token=vocabulary.get_token_text(vocabulary.eos),
        )
        self._assistant_fields: dict[str, str] = {}
        """Some templates reject an assistant message that has no field for its thinking."""
        if not self._render_probe([GREETING, Message("assistant", "Hello"), GREETING]):
            self._assistant_fields = {"reasoning_content": ""}
        # Some templates raise an error for a system message, and some silently omit it.
        self._supports_system_role = self._delimiter in self._render_probe(
            [Message("system", self._delimiter), GREETING]
        )
        self.tool_support = self._probe_tool_support()

        default_text = self._render_probe([GREETING])
        disabled_text = self._render_probe([GREETING], **_build_switches(is_enabled=False))
        enabled_text = self._render_probe([GREETING], **_build_switches(is_enabled=True))
        # Some templates compute their tags, so the rendered text is searched first.
        tags = find_thinking_tags(f"{enabled_text} {disabled_text} {vocabulary.chat_template}")
        self._supports_thinking = tags is not None
        self.thinking_tags = tags or ThinkingTags(THINK_OPEN, THINK_CLOSE)
        self._padding = "" if self.thinking_tags.open.endswith("|>") else "\n"
        """The whitespace next to a thinking tag."""
        self._has_thinking_switch = disabled_text != enabled_text
        self._default_effort: ReasoningEffort | None = None
        """None if the model decides whether to think."""
        if architecture in OPT_IN_THINKING_ARCHITECTURES:
            self._default_effort = "none"
        elif self._has_thinking_switch or self.thinking_tags.reply_open:
            self._default_effort = "none" if default_text == disabled_text != enabled_text else "medium"
        self._accepted_efforts = [
            effort for effort in ("low", "medium", "high") if self._accepts_effort(effort, enabled_text)
        ]

    @property
    def default_thinking(self) -> bool | None:
        """Whether the model thinks by default, or None if its template cannot switch thinking."""
        return (
            self._default_effort != "none" if self._supports_thinking and self._has_thinking_switch else None
        )

    def resolve_effort(self, request: Request) -> ReasoningEffort | None:
        """Return how much the model thinks, or None if it decides. A prefill or `labels` prevents it."""
        if not self._supports_thinking or request.prefill or request.labels:
            return "none"
        return request.reasoning_effort or self._default_effort

    def encode_prompt(self, request: Request) -> Prompt:
        tools = () if request.tool_choice == "none" else request.tools
        turns = merge_consecutive_roles(
            inline_tools(request.messages, tools, self.tool_support), system=self._supports_system_role
        )
        effort = self.resolve_effort(request)
        variables: dict[str, Any] = _build_switches(is_enabled=effort != "none") if effort else {}
        if effort == request.reasoning_effort and effort in self._accepted_efforts:
            variables["reasoning_effort"] = effort
        text = self._render_messages(turns, tools if self.tool_support.definitions else (), variables)
        if self._supports_thinking and effort:
            text = self._close_thinking(text) if effort == "none" else self._open_thinking(text)
        opens_thinking = text.rstrip().endswith(self.thinking_tags.open)
        # Segments at odd indexes are the escaped control tokens.
        segments = (text + self._escape_control_tokens(request.prefill)).split(self._delimiter)
        tokens = [
            token
            for index, segment in enumerate(segments)
            for token in self._vocabulary.tokenize(segment, parse_special=index % 2 == 0)
        ]
        if self._vocabulary.adds_bos and tokens[:1] != [self._vocabulary.bos]:
            tokens.insert(0, self._vocabulary.bos)
        return Prompt(tokens, opens_thinking)

    def encode_thinking_end(self) -> list[int]:
        """Return the tokens that close a thinking block."""
        return self._vocabulary.tokenize(self._padding + self.thinking_tags.close, parse_special=True)

    def encode_reply_start(self) -> list[int]:
        """Return the tokens between a closed thinking block and the reply."""
        return self._vocabulary.tokenize(self.thinking_tags.reply_open or self._padding, parse_special=True)

    def get_label_tokens(self, label: str) -> list[int]:
        """Return the first token of each case variant of `label`, with and without a leading space."""
        variants = {label, label.lower(), label.capitalize()}
        first_tokens = {
            self._vocabulary.tokenize(space + text)[0] for text in variants for space in ("", " ")
        }
        return [token for token in first_tokens if self._vocabulary.detokenize(token).strip()]

    def _open_thinking(self, text: str) -> str:
        """End the prompt in an open block. After worked examples, a model would not open one by itself."""
        tags = self.thinking_tags
        # In harmony and similar formats, the closing tag is also the header of every assistant turn.
        if text.rstrip().endswith(tags.close) and not tags.close.startswith(("<|end", "<|eom")):
            text = text.rstrip().removesuffix(tags.close)
        return text if text.rstrip().endswith(tags.open) else text + tags.open + self._padding

    def _close_thinking(self, text: str) -> str:
        """End the prompt at the start of the reply, after an empty block if the template has no switch."""
        tags, padding = self.thinking_tags, self._padding
        if not self._has_thinking_switch and not text.rstrip().endswith((tags.open, tags.close)):
            text += tags.open
        if text.rstrip().endswith(tags.open):
            text += padding + tags.close + 2 * padding
        return text + tags.reply_open if text.endswith(tags.close) else text

    def _accepts_effort(self, effort: str, enabled_text: str) -> bool:
        """Return whether the template renders with this `reasoning_effort`, and keeps its thinking tags."""
        text = self._render_probe([GREETING], **_build_switches(is_enabled=True), reasoning_effort=effort)
        return bool(text) and find_thinking_tags(text) == find_thinking_tags(enabled_text)

    def _probe_tool_support(self) -> ToolSupport:
        name, argument, result = (f"{part}_{self._delimiter}" for part in ("name", "argument", "result"))
        call = ToolCall(name, f'{{"key": "{argument}"}}', "id")
        turns = [GREETING, Message("assistant", "", (call,)), Message("tool", result, tool_call_id=call.id)]
        tools = (Tool(name, "A function.", {"type": "object", "properties": {"key": {"type": "string"}}}),)
        has_definitions, text = (
            name in self._render_probe([GREETING], tools),
            self._render_probe(turns, tools),
        )
        has_calls = has_definitions and argument in text
        has_hermes_call = re.search(rf'{CALL_OPEN}\s*{{"name": "{name}"', text)
        return ToolSupport(
            definitions=has_definitions,
            calls=has_calls,
            results=has_definitions and result in text,
            uses_hermes_format=not has_calls or bool(has_hermes_call),
        )

    def _render_probe(self, turns: list[Message], tools: Sequence[Tool] = (), **variables: object) -> str:
        """Render `turns`, or return an empty string if the template rejects them."""
        try:
            return self._render_messages(turns, tools, variables)
        except FatalError:
            return ""

    def _render_messages(
        self, turns: list[Message], tools: Sequence[Tool], variables: Mapping[str, object]
    ) -> str:
        messages = [
            message | self._assistant_fields if message["role"] == "assistant" else message
            for message in serialize_messages(turns)
        ]
        inputs = {"messages": messages, "tools": list(map(serialize_tool, tools)) or None}
        try:
            return self._template.render(**self._escape_control_tokens(inputs), **variables)
        except Exception as error:  # A template is arbitrary code, and may raise any exception.
            raise FatalError(f"the model's chat template rejected the conversation: {error}") from error

    def _escape_control_tokens(self, value: Any) -> Any:
        """Wrap each control token in the strings of `value` in the delimiter, so that it stays text."""
        escape = self._escape_control_tokens
        match value:
            case str():
                return self._control_token_pattern.sub(rf"{self._delimiter}\g<0>{self._delimiter}", value)
            case Mapping():
                return {escape(key): escape(item) for key, item in value.items()}
            case list() | tuple():
                return list(map(escape, value))
        return value


def _build_switches(*, is_enabled: bool) -> dict[str, Any]:
    """Return the template variables that switch thinking on or off."""
    return {"enable_thinking": is_enabled, "thinking": is_enabled}
