"""The thinking and sampling properties that a model's name implies, whichever server hosts it."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from antmoot.core.text import THINK_OPEN


@dataclass(frozen=True)
class Sampling:
    """The sampling settings that a model's maker recommends while it thinks."""

    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int | None = None


@dataclass(frozen=True)
class ModelFamily:
    """The known behaviour of the models whose names match `pattern`. Error responses correct it."""

    pattern: str = ""
    thinks_by_default: bool = True
    lowest_effort: Literal["none", "minimal", "low"] | None = "none"
    """The lowest reasoning effort that the model accepts, or None if it never thinks."""
    rejects_temperature: Literal["never", "while_thinking", "always"] = "never"
    unsupported_fields: tuple[str, ...] = ()
    rejects_tools_while_thinking: bool = False
    uses_thinking_budget: bool = False
    """Whether Anthropic's API takes `budget_tokens` for the model, in place of an effort."""
    is_proprietary: bool = False
    """A proprietary model has no chat template to pass arguments to."""
    sampling: Sampling = Sampling()
    thinking_prefill: str = ""
    """The opening tag of a model that may skip thinking after a system message or worked examples."""


def _build_openai_family(pattern: str, **settings: Any) -> ModelFamily:
    return ModelFamily(rf"(^|/)({pattern})", unsupported_fields=("stop",), is_proprietary=True, **settings)


def _build_claude_family(pattern: str, **settings: Any) -> ModelFamily:
    return ModelFamily(rf"claude-({pattern})", is_proprietary=True, **settings)


QWEN_SAMPLING = Sampling(0.6, 0.95, 20)
FAMILIES = (
    ModelFamily(r"(^|/)gpt-([34]|[5-9].*chat)|llama-?[234](?!.*(r1|think|nemotron))", False, None),
    _build_openai_family(
        r"o[1-9]\b|gpt-[\d.]+-(astra|pro)", lowest_effort="low", rejects_temperature="always"
    ),
    _build_openai_family(r"gpt-5(?![.\d])", lowest_effort="minimal", rejects_temperature="always"),
    _build_openai_family(r"gpt-5\.[1-4]\b", thinks_by_default=False, rejects_temperature="while_thinking"),
    _build_openai_family(
        r"gpt-[5-9]", rejects_temperature="while_thinking", rejects_tools_while_thinking=True
    ),
    _build_claude_family(r"fable|mythos", lowest_effort="low", rejects_temperature="always"),
    _build_claude_family(r"[a-z]+-[5-9]\b", rejects_temperature="always"),
    _build_claude_family(r"[a-z]+-4[-.][7-9]\b", thinks_by_default=False, rejects_temperature="always"),
    _build_claude_family(
        r"([a-z]+-)?[34]\b",
        thinks_by_default=False,
        rejects_temperature="while_thinking",
        uses_thinking_budget=True,
    ),
    ModelFamily(r"gemini-2\.5-flash", is_proprietary=True),
    ModelFamily(r"gemini-2\.5", lowest_effort="low", is_proprietary=True),
    ModelFamily(r"gemini-[3-9]", lowest_effort="low", is_proprietary=True, sampling=Sampling(1.0)),
    ModelFamily(r"gpt-oss", lowest_effort="low", sampling=Sampling(1.0)),
    ModelFamily(r"qwq|qwen-?3.*thinking", lowest_effort="low", sampling=QWEN_SAMPLING),
    ModelFamily(r"qwen-?3(?!.*(instruct|coder))", sampling=QWEN_SAMPLING),
    ModelFamily(r"smollm3", sampling=Sampling(0.6, 0.95), thinking_prefill=f"{THINK_OPEN}\n"),
    ModelFamily(r"\br1\b", lowest_effort="low", sampling=Sampling(0.6, 0.95)),
    ModelFamily(r"magistral", lowest_effort="low", sampling=Sampling(0.7, 0.95)),
    ModelFamily(r"deepseek-(v[4-9]|flash|pro)|(?<!non-)reason(er|ing)|think"),
)
"""The first match applies."""
UNKNOWN_FAMILY = ModelFamily(thinks_by_default=False)


def find_family(model: str) -> ModelFamily:
    """Return the family of the model that a server calls `model`."""
    matches = (family for family in FAMILIES if re.search(family.pattern, model, re.IGNORECASE))
    return next(matches, UNKNOWN_FAMILY)
