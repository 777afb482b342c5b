"""Builds the request bodies for one model, and adapts them to the server's error responses."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping
from functools import lru_cache
from itertools import pairwise
from typing import Any

from pydantic_core import to_json

from antmoot.backends.remote.endpoint import Provider
from antmoot.backends.remote.errors import ErrorResponse
from antmoot.backends.remote.extra_fields import forwarded_fields, merge_fields
from antmoot.backends.remote.families import Sampling, find_family
from antmoot.backends.remote.output_limit import MAX_TOKENS_FIELDS, OutputLimit
from antmoot.backends.remote.response_format import WRAPPER_TOKENS, build_response_format
from antmoot.backends.remote.thinking import ThinkingControl
from antmoot.backends.remote.tokens import estimate_max_tokens, estimate_tokens
from antmoot.backends.remote.tools import encode_message, encode_tool, encode_tool_choice
from antmoot.core.ports import ReasoningEffort, Request
from antmoot.core.question import Message, merge_consecutive_roles
from antmoot.core.samples import get_prompt_fields

Body = dict[str, Any]

TOP_LOGPROBS = 20
MAX_STOP_STRINGS = 4
MAX_LOGPROB_FAILURES = 2
MAX_REJECTED_FORMATS = 1024
TOOL_TEMPLATE_TOKENS = 512
"""The tokens reserved for the instructions that a server adds to a prompt with tools."""
PREFILL_FIELDS = {"continue_final_message": True, "add_generation_prompt": False}
CONTINUE_PROMPT = "Your reply has begun as follows. Write only what comes next, and do not repeat it.\n\n"

UNSUPPORTED_PATTERN = (
    r"unsupported|support|unknown|unrecogni|unexpected|not (be )?(allowed|permitted|enabled|available)|extra"
    r"|invalid|deprecated|cannot|must|should"
)
PREFILL_PATTERN = r"prefill|continue_final_message|add_generation_prompt|(last|final) message|end with a user"
FEATURE_PATTERNS = {
    "logprobs": r"logprobs",
    "stream": r"\bstream(ing|_options)?\b|include_usage",
    "prefill": PREFILL_PATTERN,
    "thinking_prefill": PREFILL_PATTERN,
    "top_p": r"\btop_p\b",
    "top_k": r"\btop_k\b",
    "temperature": r"\btemperature\b",
    "seed": r"\bseed\b",
    "stop": r"\bstop(_sequences)?\b",
    "tool_choice": r"tool.choice",
    "system": r"\bsystem\b.{0,20}(role|message)|(role|support)\b.{0,30}\bsystem\b|developer instruction",
}
FORMAT_PATTERN = r"response.?format|schema|grammar|structured.output|guided"
UNSUPPORTED_FORMAT_PATTERN = r"^(?!.*(invalid schema|keyword|propert)).*(response.?format|json_schema)"
"""Matches the rejection of every `response_format`, as opposed to that of one schema."""


class RequestBuilder:
    """Tracks the features that one model supports, starting from its provider's defaults.

    The features are the keys of `FEATURE_PATTERNS`, "response_format", and "reply_logprobs": the
    log-probabilities of a complete reply, which can be disabled separately from those of labels.
    """

    def __init__(
        self,
        provider: Provider,
        model: str,
        *,
        prefill: bool | None,
        thinking_tokens: int | None,
        stream: bool,
        reasoning_effort: ReasoningEffort | None,
        extra_body: Mapping[str, Any],
    ) -> None:
        self.warnings: set[str] = set()
        self._provider, self._model, self._family = provider, model, find_family(model)
        self._extra_fields = merge_fields(provider.extra_fields, extra_body)
        self.thinking = ThinkingControl(provider, self._family, reasoning_effort, thinking_tokens)
        self._disabled_features = {*provider.unsupported_fields, *self._family.unsupported_fields}
        if prefill is None:
            prefill = provider.supports_prefill and not self.thinking.is_expected(Request(()))
        elif not prefill:
            self._disabled_features.add("thinking_prefill")
        self._advertises_prefill = prefill
        if not stream:
            self._disabled_features.add("stream")
        self._rejected_formats: set[int] = set()
        self._confirmed_features: set[str] = set()
        self._logprob_failures: Counter[tuple[int, int]] = Counter()
        self._last_estimate: tuple[object, int] = (None, 0)
        self._output_limit = OutputLimit(provider.max_tokens_field)

    @property
    def supports_prefill(self) -> bool:
        return self._advertises_prefill and "prefill" not in self._disabled_features

    @property
    def supports_streaming(self) -> bool:
        return "stream" not in self._disabled_features

    def get_requested_tokens(self, request: Request) -> int:
        """Return the output tokens that `request` needs, including those of thinking."""
        wrapper_tokens = WRAPPER_TOKENS if request.allowed_texts and not request.labels else 0
        return request.max_tokens + wrapper_tokens + self.thinking.get_reserved_tokens(request)

    def opens_thinking(self, request: Request) -> bool:
        """Return whether the prompt of `request` ends inside an open thinking block."""
        can_open = "thinking_prefill" not in self._disabled_features and not self._uses_prefill(request)
        return can_open and self.thinking.get_prefill_message(request) is not None

    def record_thinking(self, request: Request, sent_body: Body) -> None:
        if not self.thinking.is_expected(request):
            # A server with a reasoning parser would classify the continuation of a prefill as thinking.
            self._disabled_features.add("prefill")
        self.thinking.record_thinking(request, sent_body)

    def record_feature_result(self, feature: str, *, succeeded: bool) -> bool:
        """Disable `feature` if it fails before its first success. Return whether it is disabled."""
        if succeeded:
            self._confirmed_features.add(feature)
        elif feature not in self._confirmed_features:
            self._disabled_features.add(feature)
        return feature in self._disabled_features

    def estimate_max_prompt_tokens(self, request: Request) -> int:
        """Return an upper bound on the prompt tokens of `request`, with its tools and schema."""
        # Each sample of a vote is quoted several times. A disabled feature can change the messages.
        cache_key = len(self._disabled_features), get_prompt_fields(request)
        if cache_key != self._last_estimate[0]:
            self._last_estimate = cache_key, self._count_max_prompt_tokens(request)
        return self._last_estimate[1]

    def _count_max_prompt_tokens(self, request: Request) -> int:
        texts = get_prompt_texts({"messages": self._build_messages(request)})
        definitions = [*map(encode_tool, request.tools), build_response_format(request)]
        # Some chat templates indent the definitions.
        texts += [to_json(definition, indent=1).decode() for definition in definitions if definition]
        return _estimate_max_tokens(tuple(texts)) + (TOOL_TEMPLATE_TOKENS if request.tools else 0)

    def build_body(self, request: Request) -> Body:
        """Build the body for `request`, with only the fields that it needs and the model supports."""
        # Thinking can contain a stop string, and its first token is not a label.
        skips_thinking = not self.thinking.get_reserved_tokens(request)
        thinks = self.thinking.is_expected(request)
        # Greedy decoding makes a model repeat itself while it thinks.
        sampling = self._family.sampling if thinks else Sampling()
        temperature = max(request.temperature, sampling.temperature)
        top_p = request.top_p if request.top_p < 1 else sampling.top_p
        rejection = self._family.rejects_temperature
        is_fixed = rejection == "always" or (rejection == "while_thinking" and thinks)
        is_tunable = not is_fixed and "temperature" not in self._disabled_features
        response_format = self._get_response_format(request)
        features: dict[str, tuple[object, Body]] = {
            "temperature": (is_tunable, {"temperature": temperature}),
            "top_p": (is_tunable and top_p < 1, {"top_p": top_p}),
            "top_k": (sampling.top_k and self._provider.supports_top_k, {"top_k": sampling.top_k}),
            "seed": (temperature, {"seed": request.seed}),
            "stop": (request.stop and skips_thinking, {"stop": list(request.stop[:MAX_STOP_STRINGS])}),
            "logprobs": (request.labels and skips_thinking, {"logprobs": True, "top_logprobs": TOP_LOGPROBS}),
            "reply_logprobs": (self._needs_reply_logprobs(request), {"logprobs": True}),
            # A label has few tokens, and some servers do not stream log-probabilities.
            "stream": (not request.labels, {"stream": True, "stream_options": {"include_usage": True}}),
            "response_format": (response_format, {"response_format": response_format}),
            "tools": (request.tools, {"tools": list(map(encode_tool, request.tools))}),
            "tool_choice": (
                request.tools and request.tool_choice != "auto",
                {"tool_choice": encode_tool_choice(request.tool_choice)},
            ),
            "prefill": (self._uses_prefill(request), PREFILL_FIELDS),
            "thinking_prefill": (self.opens_thinking(request), PREFILL_FIELDS),
        }
        max_tokens = self._output_limit.clamp_tokens(
            request.reserved_tokens or self.get_requested_tokens(request),
            lambda: self.estimate_max_prompt_tokens(request),
        )
        body = {
            "model": self._model,
            "messages": self._build_messages(request),
            self._output_limit.field: max_tokens,
            **self.thinking.build_fields(request, max_tokens),
        }
        for feature, (is_needed, fields) in features.items():
            if is_needed and feature not in self._disabled_features:
                body |= fields
        return merge_fields(merge_fields(body, forwarded_fields.get()), self._extra_fields)

    def get_warnings(self, request: Request, sent_body: Body) -> list[str]:
        """Return the warnings about what `sent_body` omits from `request`."""
        problems = [self.thinking.get_warning(request)]
        if "response_format" not in sent_body and build_response_format(request):
            problems.append("rejected 'response_format', so requests omit it")
        return [*self.warnings, *(f"{self._model} {problem}" for problem in problems if problem)]

    def adapt_to_error(
        self, request: Request, sent_body: Body, error: ErrorResponse, *, may_guess: bool = True
    ) -> bool:
        """Update the model's features and limits from `error`. Return whether the body would change.

        With `may_guess`, an error that names no feature disables an optional one.
        """
        names_format = error.matches_pattern(FORMAT_PATTERN) or error.param == "response_format"
        if "response_format" in sent_body and names_format:
            self._reject_response_format(sent_body, error)
        elif error.matches_pattern("context|max_model_len"):
            typical_tokens = estimate_tokens(get_prompt_texts(sent_body))
            self._output_limit.update_context_size(
                error, typical_tokens, self.estimate_max_prompt_tokens(request)
            )
        elif "continue_final_message" in sent_body and error.matches_pattern("prefill is incompatible"):
            self._disable_rejected_feature(sent_body, error)  # Some llama.cpp builds send this with HTTP 500.
        elif not 400 <= error.status < 500:
            if "logprobs" not in sent_body:
                return False
            if error.matches_pattern("logprobs"):  # llama.cpp rejects some requests with HTTP 500.
                self._disable_rejected_feature(sent_body, error)
            elif not self._record_logprob_failure(request):
                return False
        elif error.matches_pattern("|".join(MAX_TOKENS_FIELDS)) or error.param in MAX_TOKENS_FIELDS:
            self._output_limit.update_model_limit(sent_body, error)
        else:
            self._adapt_to_rejection(request, sent_body, error, may_guess)
        return self.build_body(request) != sent_body

    def _adapt_to_rejection(
        self, request: Request, sent_body: Body, error: ErrorResponse, may_guess: bool
    ) -> None:
        names_field = error.param or re.search(UNSUPPORTED_PATTERN, error.message, re.IGNORECASE)
        # A message about `temperature` may give thinking as the reason, so it is matched first.
        if names_field and self._disable_rejected_feature(sent_body, error):
            return
        if self.thinking.adapt_to_error(request, sent_body, error) or self.build_body(request) != sent_body:
            return
        if not may_guess:
            return
        # The cause is unknown, but a reply without an optional feature is better than no reply.
        if self._needs_reply_logprobs(request):
            self.record_feature_result("reply_logprobs", succeeded=False)
        is_format_untried = "response_format" in sent_body.keys() - self._confirmed_features
        if is_format_untried and self.build_body(request) == sent_body:
            self._reject_response_format(sent_body, error)

    def _get_response_format(self, request: Request) -> Body | None:
        response_format = build_response_format(request)
        is_rejected = response_format and hash(to_json(response_format)) in self._rejected_formats
        return None if is_rejected else response_format

    def _reject_response_format(self, sent_body: Body, error: ErrorResponse) -> None:
        """Omit the rejected schema from later requests, or every schema if the server supports none."""
        if error.matches_pattern(UNSUPPORTED_FORMAT_PATTERN):
            self.record_feature_result("response_format", succeeded=False)
        if len(self._rejected_formats) >= MAX_REJECTED_FORMATS:
            self._rejected_formats.clear()
        self._rejected_formats.add(hash(to_json(sent_body["response_format"])))

    def _uses_prefill(self, request: Request) -> bool:
        requests_thinking = request.reasoning_effort not in (None, "none")
        return bool(request.prefill) and self.supports_prefill and not requests_thinking

    def _needs_reply_logprobs(self, request: Request) -> bool:
        # Hosted reasoning models reject `logprobs`.
        is_hosted = self._provider.is_hosted or self._family.is_proprietary
        is_unsupported = is_hosted and self.thinking.is_expected(request)
        return request.return_logprobs and not is_unsupported and "logprobs" not in self._disabled_features

    def _record_logprob_failure(self, request: Request) -> bool:
        """Count a server error that `logprobs` may have caused, and return whether it is disabled.

        A single failure is probably unrelated, so the same call must fail `MAX_LOGPROB_FAILURES` times.
        """
        if not request.return_logprobs or "reply_logprobs" in self._confirmed_features:
            return False
        call_key = request.affinity_key, request.seed
        self._logprob_failures[call_key] += 1
        if self._logprob_failures[call_key] < MAX_LOGPROB_FAILURES:
            return False
        return self.record_feature_result("reply_logprobs", succeeded=False)

    def _disable_rejected_feature(self, sent_body: Body, error: ErrorResponse) -> bool:
        """Disable the feature of `sent_body` that `error` names, and return whether there is one."""
        used_features = {*sent_body, *(message["role"] for message in sent_body["messages"])}
        if "continue_final_message" in sent_body:
            last_message = sent_body["messages"][-1]
            used_features.add(
                "thinking_prefill" if self.thinking.is_prefill_message(last_message) else "prefill"
            )
        for text in (error.param, error.message):
            for feature, pattern in FEATURE_PATTERNS.items():
                if feature in used_features and re.search(pattern, text, re.IGNORECASE):
                    self._disabled_features.add(feature)
                    # A reply's log-probabilities are optional, so they are disabled without a warning.
                    if feature != "logprobs" or "top_logprobs" in sent_body:
                        self.warnings.add(f"{self._model} rejected '{feature}', so requests omit it")
                    return True
        return False

    def _build_messages(self, request: Request) -> list[Body]:
        messages = list(request.messages)
        if self._uses_prefill(request):
            messages.append(Message("assistant", request.prefill))
        elif request.prefill and self._advertises_prefill:
            # The caller read `prefills` before the feature was disabled, and expects a continuation.
            messages.append(Message("user", CONTINUE_PROMPT + request.prefill))
        supports_system = "system" not in self._disabled_features
        if not supports_system or any(first.role == second.role for first, second in pairwise(messages)):
            messages = merge_consecutive_roles(messages, system=supports_system)
        encoded_messages = [encode_message(message, self._provider) for message in messages]
        if self.opens_thinking(request) and (message := self.thinking.get_prefill_message(request)):
            encoded_messages.append(message)
        return encoded_messages


# A prompt is estimated when it is quoted, and again when its usage is checked.
_estimate_max_tokens = lru_cache(maxsize=64)(estimate_max_tokens)


def get_prompt_texts(body: Body) -> list[str]:
    """Return the text of each message of `body`, including its tool calls."""
    return [
        (message["content"] or "") + (to_json(calls).decode() if (calls := message.get("tool_calls")) else "")
        for message in body["messages"]
    ]


def get_features(body: Body) -> list[Hashable]:
    """Return the parts of `body` that a server may reject: its fields, system message, effort and `n`."""
    values = [to_json(body[field]) for field in ("reasoning_effort", "reasoning", "n") if field in body]
    return [*body, *({message["role"] for message in body["messages"]} & {"system"}), *values]
