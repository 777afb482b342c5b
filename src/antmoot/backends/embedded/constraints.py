"""Constrained decoding with llguidance: JSON Schemas, closed sets of texts and required tool calls."""

import json
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from numpy.typing import NDArray

from antmoot.backends.embedded.bindings import Vocabulary
from antmoot.backends.embedded.tool_prompts import CALL_CLOSE, CALL_OPEN
from antmoot.core.errors import FatalError
from antmoot.core.ports import Request
from antmoot.core.question import Tool

MAX_CACHED_GRAMMARS = 32
MAX_PARALLEL_CALLS = 16
JSON_OPTIONS = {
    # Unbounded whitespace lets a model that wants to write prose emit blank lines up to its token limit.
    "whitespace_pattern": r" |\n[ \t]{0,32}",
    "coerce_one_of": True,
    "lenient": True,
}


def get_callable_tools(request: Request) -> tuple[Tool, ...]:
    """Return the tools that `request.tool_choice` allows."""
    if request.tool_choice in ("auto", "required"):
        return request.tools
    return tuple(tool for tool in request.tools if tool.name == request.tool_choice != "none")


def is_constrained(request: Request) -> bool:
    requires_call = request.tool_choice != "auto" and get_callable_tools(request)
    return not request.labels and bool(
        requires_call or request.allowed_texts or request.json_schema is not None
    )


class Constraint:
    """The state of one reply in its grammar."""

    def __init__(self, grammar: str, matcher: LLMatcher, warnings: tuple[str, ...]) -> None:
        self.grammar, self._matcher, self.warnings = grammar, matcher, warnings

    @property
    def is_complete(self) -> bool:
        """Whether only an end token could follow."""
        return self._matcher.is_stopped()

    def mask_logits(self, logits: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return a copy of `logits` in which the tokens that the grammar forbids are -inf."""
        is_allowed = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8)
        self._raise_on_error()
        return np.where(is_allowed, logits, np.float32(-np.inf))

    def consume_token(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._raise_on_error()

    def _raise_on_error(self) -> None:
        if self._matcher.is_error():
            raise FatalError(f"constrained decoding failed: {_summarize_error(self._matcher)}")


class GrammarCompiler:
    """Compiles and caches the grammars of one model. It is used only on the model's worker thread.

    Args:
        vocabulary: The model's tokenizer.
        uses_hermes_format: Whether a required call is wrapped in `<tool_call>` tags, or is bare JSON.
    """

    def __init__(self, vocabulary: Vocabulary, *, uses_hermes_format: bool) -> None:
        self._vocabulary, self._uses_hermes_format = vocabulary, uses_hermes_format
        self._get_matcher = lru_cache(MAX_CACHED_GRAMMARS)(self._compile_grammar)

    def create_constraint(self, request: Request) -> Constraint:
        """Return the constraint of `request`. If a schema cannot be compiled, any JSON is allowed."""
        grammar = self._build_grammar(request, uses_schemas=True)
        matcher = self._get_matcher(grammar)
        warnings: tuple[str, ...] = ()
        if matcher.is_error():
            warnings = (f"a JSON Schema could not constrain decoding: {_summarize_error(matcher)}",)
            matcher = self._get_matcher(self._build_grammar(request, uses_schemas=False))
        return Constraint(grammar, matcher.deep_copy(), warnings)

    @cached_property
    def _tokenizer(self) -> LLTokenizer:
        return self._vocabulary.create_grammar_tokenizer()

    def _compile_grammar(self, grammar: str) -> LLMatcher:
        return LLMatcher(self._tokenizer, LLMatcher.grammar_from_lark(grammar), log_level=0)

    def _build_grammar(self, request: Request, *, uses_schemas: bool) -> str:
        """Return a grammar in llguidance's Lark dialect."""
        tools, rules = get_callable_tools(request), {}
        if request.tool_choice == "auto" or not tools:
            if request.allowed_texts:
                rules["reply"] = " | ".join(map(_quote_text, request.allowed_texts))
            else:
                rules["reply"] = _embed_schema((request.json_schema or {}) if uses_schemas else {})
        alternatives = list(rules)
        if tools:
            alternatives.append(f'call ("\\n" call){{0,{MAX_PARALLEL_CALLS - 1}}}')
            calls = []
            for index, tool in enumerate(tools):
                rules[f"arguments_{index}"] = _embed_schema(
                    {"type": "object", **(_allow_null_defaults(tool.parameters) if uses_schemas else {})}
                )
                head = f'{{"name": {_quote_text(tool.name)}, "arguments": '
                calls.append(f'{_quote_text(head)} arguments_{index} "}}"')
            rules["call"] = f"({' | '.join(calls)})"
            if self._uses_hermes_format:
                rules["call"] = (
                    f'{self._quote_tag(CALL_OPEN)} "\\n" {rules["call"]} "\\n" {self._quote_tag(CALL_CLOSE)}'
                )
        # After a prefill, and in SentencePiece vocabularies, the likely first token starts with a space.
        rules["start"] = f'" "? ({" | ".join(alternatives)})'
        return "\n".join(f"{name}: {expansion}" for name, expansion in rules.items())

    def _quote_tag(self, tag: str) -> str:
        """Return `tag` as a terminal. llguidance never matches a special token with a string."""
        match self._vocabulary.tokenize(tag, parse_special=True):
            case [token] if self._tokenizer.is_special_token(token):
                return f"<[{token}]>"
        return _quote_text(tag)


def _quote_text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _allow_null_defaults(parameters: Mapping[str, Any]) -> Mapping[str, Any]:
    """Allow null for a parameter whose default it is. Otherwise the model would have to invent a value."""
    properties = {
        name: {"anyOf": [schema, {"type": "null"}]}
        if isinstance(schema, Mapping) and schema.get("default", "") is None
        else schema
        for name, schema in parameters.get("properties", {}).items()
    }
    return {**parameters, "properties": properties}


def _embed_schema(schema: Mapping[str, Any]) -> str:
    return "%json " + json.dumps({**schema, "x-guidance": JSON_OPTIONS}, default=dict)


def _summarize_error(matcher: LLMatcher) -> str:
    return matcher.get_error().partition("\n")[0][:200]
