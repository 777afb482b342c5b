"""Maps a reasoning effort to each provider's own fields, and tracks whether a model thinks."""

import re
from collections.abc import Mapping
from typing import Any

from antmoot.backends.remote.endpoint import Provider
from antmoot.backends.remote.errors import ErrorResponse
from antmoot.backends.remote.families import UNKNOWN_FAMILY, ModelFamily
from antmoot.core.ports import ReasoningEffort, Request

DEFAULT_THINKING_TOKENS = 8192
MIN_THINKING_BUDGET = 1024
"""The smallest `budget_tokens` that Anthropic accepts."""
THINKING_BUDGETS = {"low": MIN_THINKING_BUDGET, "medium": 4096, "high": DEFAULT_THINKING_TOKENS}
FIELD_PATTERNS = {
    "chat_template_kwargs": r"chat_template_kwargs|enable_thinking",
    "output_config": r"output_config|effort",
    "thinking": r"thinking",
    "reasoning": r"reasoning",
    "reasoning_effort": r"reasoning|effort|\bthink",
}
UNKNOWN_FIELD_PATTERN = r"unknown|unrecogni|unexpected|extra|unsupported.parameter"


class ThinkingControl:
    """The thinking settings of one model, corrected by its replies and its server's error responses."""

    def __init__(
        self,
        provider: Provider,
        family: ModelFamily,
        default_effort: ReasoningEffort | None,
        thinking_tokens: int | None,
    ) -> None:
        self.thinks_by_default = family.thinks_by_default if thinking_tokens is None else thinking_tokens > 0
        self._family, self._default_effort = family, default_effort
        self._style = provider.effort_style
        if self._style == "unknown" and family.is_proprietary:
            self._style = "openai"
        self._thinking_tokens = DEFAULT_THINKING_TOKENS if thinking_tokens is None else thinking_tokens
        self._lowest_effort = family.lowest_effort
        self._rejects_tools = family.rejects_tools_while_thinking and self._style == "openai"
        self._ignores_none = False
        self._rejected_fields: set[str] = set()
        self._prefill_message = _build_prefill_message(provider, family)
        # A hosted model may hide its thinking, or be designed to skip it on an easy question.
        self._returns_thinking = self._style == "template" or not (
            provider.is_hosted or family.is_proprietary
        )

    def is_expected(self, request: Request) -> bool:
        """Return whether the model is expected to think before it answers `request`."""
        if (effort := self._get_effort(request)) is None:
            return self.thinks_by_default
        return effort != "none" or self._ignores_none

    def get_switchable_default(self) -> bool | None:
        """Return whether the model thinks by default, or None unless requests can and may switch that."""
        is_known = self._family is not UNKNOWN_FAMILY or self.thinks_by_default
        can_switch_off = self.is_switched_off(Request((), reasoning_effort="none")) and not self._ignores_none
        is_left_to_requests = self._default_effort is None and self._thinking_tokens > 0
        return self.thinks_by_default if is_known and can_switch_off and is_left_to_requests else None

    def is_switched_off(self, request: Request) -> bool:
        return self._get_effort(request) == "none"

    def get_prefill_message(self, request: Request) -> dict[str, str] | None:
        """Return the last message that opens the thinking block, which a template's switch only permits."""
        return self._prefill_message if self._is_switched_on(request) else None

    def is_prefill_message(self, message: Mapping[str, Any]) -> bool:
        return message == self._prefill_message

    def must_return_thinking(self, request: Request) -> bool:
        """Return whether a reply without thinking shows that the model ignored the effort of `request`."""
        return self._returns_thinking and self._is_switched_on(request)

    def get_reserved_tokens(self, request: Request) -> int:
        return self._thinking_tokens if self.is_expected(request) else 0

    def record_server(self, provider: Provider) -> None:
        """Record the software that a response identifies, if no prefix named it."""
        if self._style == "unknown":
            self._prefill_message = self._prefill_message or _build_prefill_message(provider, self._family)

    def record_thinking(self, request: Request, sent_body: Mapping[str, Any]) -> None:
        """Record that the reply to `request` had thinking."""
        if (effort := self._get_effort(request)) in (None, "none"):
            self.thinks_by_default = True
            self._ignores_none |= effort == "none" and not sent_body.keys().isdisjoint(FIELD_PATTERNS)

    def get_warning(self, request: Request) -> str | None:
        """Describe how the model departs from the effort of `request`, if it does."""
        requested_effort = request.reasoning_effort or self._default_effort
        if requested_effort == "none":
            return "cannot switch thinking off" if self.is_expected(request) else None
        if requested_effort and (effort := self._get_effort(request)) != requested_effort:
            return "cannot think in a request with tools" if effort else "does not support reasoning_effort"
        return None

    def build_fields(self, request: Request, max_tokens: int) -> dict[str, Any]:
        """Return the body fields that select the effort of `request`, whose limit is `max_tokens`."""
        effort = self._get_effort(request)
        return self._build_effort_fields(effort, max_tokens) if effort else {}

    def adapt_to_error(self, request: Request, sent_body: Mapping[str, Any], error: ErrorResponse) -> bool:
        """Update the settings if `error` rejects the effort of `sent_body`, and return whether it does."""
        if request.tools and error.matches_pattern("tools with reasoning"):
            self._rejects_tools = True
            return True
        text = f"{error.param} {error.message}"
        for field, pattern in FIELD_PATTERNS.items():
            if field in sent_body and re.search(pattern, text, re.IGNORECASE):
                rejects_only_none = (
                    self._get_effort(request) == "none"
                    and self.thinks_by_default
                    and self._style in ("openai", "openrouter", "anthropic")
                    and not error.matches_pattern(UNKNOWN_FIELD_PATTERN)
                )
                if rejects_only_none:
                    self._lowest_effort = "low"
                else:
                    self._rejected_fields.add(field)
                return True
        return False

    def _is_switched_on(self, request: Request) -> bool:
        requested_effort = request.reasoning_effort or self._default_effort
        return requested_effort != "none" and self._get_effort(request) not in (None, "none")

    def _get_effort(self, request: Request) -> str | None:
        """Return the effort to send, or None to leave it to the server."""
        effort: str | None = request.reasoning_effort or self._default_effort
        if request.tools and self._rejects_tools:
            effort = "none"
        if effort == "none" or self._lowest_effort is None:
            effort = self._lowest_effort
        return effort if effort and self._build_effort_fields(effort, DEFAULT_THINKING_TOKENS) else None

    def _build_effort_fields(self, effort: str, max_tokens: int) -> dict[str, Any]:
        is_on = effort != "none"
        level = {"reasoning_effort": effort}
        # Qwen's and SmolLM3's templates read `enable_thinking`; DeepSeek's and Granite's read `thinking`.
        template = {"chat_template_kwargs": {"enable_thinking": is_on, "thinking": is_on}}
        fields: dict[str, Any]
        match self._style:
            case "openai":
                fields = level
            case "openrouter":
                fields = {"reasoning": {"effort": effort}}
            case "anthropic" | "deepseek" if not is_on:
                fields = {"thinking": {"type": "disabled"}}
            case "deepseek":
                fields = {"thinking": {"type": "enabled"}, **level}
            case "anthropic" if self._family.uses_thinking_budget:
                budget = max(min(THINKING_BUDGETS[effort], max_tokens - 1), MIN_THINKING_BUDGET)
                fields = {"thinking": {"type": "enabled", "budget_tokens": budget}}
            case "anthropic":
                fields = {} if self._family.thinks_by_default else {"thinking": {"type": "adaptive"}}
                fields["output_config"] = {"effort": effort}
            case "template" if not is_on:
                fields = template
            case "template" | "unknown":
                fields = {**level, **template}
        return {name: value for name, value in fields.items() if name not in self._rejected_fields}


def _build_prefill_message(provider: Provider, family: ModelFamily) -> dict[str, str] | None:
    if provider.supports_thinking_prefill and family.lowest_effort == "none":
        return {"role": "assistant", "content": "", "reasoning_content": "\n"}
    if provider.supports_prefill and family.thinking_prefill:
        return {"role": "assistant", "content": family.thinking_prefill}
    return None
