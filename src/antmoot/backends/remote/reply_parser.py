"""Converts a choice of a completion to a `Reply`, and records what it shows about the model."""

from dataclasses import replace

from antmoot.backends.remote.output_limit import get_max_tokens
from antmoot.backends.remote.request_builder import Body, RequestBuilder
from antmoot.backends.remote.response_format import unwrap_allowed_text
from antmoot.backends.remote.schema import Choice
from antmoot.backends.remote.tokens import estimate_max_tokens
from antmoot.backends.remote.tools import decode_tool_calls
from antmoot.core.errors import TransientError
from antmoot.core.ports import Finish, Reply, Request
from antmoot.core.text import strip_repeated_lines, truncate_at_stop
from antmoot.core.usage import Usage

MIN_ECHO_LENGTH = 3

FINISH_REASONS: dict[str, Finish] = {
    **dict.fromkeys(("length", "max_tokens", "model_length", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("content_filter", "refusal", "safety", "recitation"), "refusal"),
}
ABORT_REASONS = {"abort", "aborted", "error", "insufficient_system_resource"}


class ReplyParser:
    """Parses the replies of the model `name`, and updates the features that `builder` tracks."""

    def __init__(self, name: str, builder: RequestBuilder) -> None:
        self.name, self._builder = name, builder

    def parse_choice(
        self,
        request: Request,
        body: Body,
        choice: Choice,
        usage: Usage,
        warnings: tuple[str, ...],
        *,
        token_count: int,
        reports_thinking: bool,
    ) -> Reply:
        """Return the reply in `choice`, or raise `TransientError` if another attempt may do better.

        `usage` is what the sample is charged, and `token_count` what this choice generated.
        `reports_thinking` is whether the response's usage counts thinking tokens.
        """
        max_tokens, thinking_control = get_max_tokens(body), self._builder.thinking
        thinking, text = choice.message.split()
        tool_calls = decode_tool_calls(choice.message.tool_calls or (), request)
        reason = (choice.finish_reason or "").lower()
        if reason in ABORT_REASONS:
            raise TransientError(f"{self.name} aborted its reply (finish_reason={reason})", usage=usage)
        reached_limit = not reason and token_count >= max_tokens
        finish = FINISH_REASONS.get(reason, "length" if reached_limit else "stop")
        if choice.message.refusal or finish == "refusal":
            return Reply("", usage, "refusal", warnings=(*warnings, f"{self.name} refused to answer"))
        has_opened_block = thinking_control.is_prefill_message(last_message := body["messages"][-1])
        if has_opened_block and last_message["content"] and thinking is None and finish == "length":
            # The opening tag is in the prompt, so a server without a reasoning parser sends no tag.
            thinking, text = text, ""
        is_empty = not (text or tool_calls)
        # Some providers count thinking in the usage and `max_tokens`, but neither send nor itemize it.
        has_hidden_output = finish == "length" and (
            (is_empty and not choice.has_only_whitespace_tokens)
            or token_count > estimate_max_tokens(choice.message.output_texts)
        )
        # A model whose thinking is switched off may still write an empty pair of tags.
        has_tags = thinking is not None and (is_empty or not thinking_control.is_switched_off(request))
        has_thinking = bool(thinking) or has_tags or reports_thinking or has_hidden_output
        if has_thinking:
            self._builder.record_thinking(request, body)
        elif choice.message.content is None and not ("stop" in body or request.prefill or tool_calls):
            raise TransientError(f"{self.name} sent a reply with no content", usage=usage)
        skipped_thinking = not (thinking or reports_thinking or has_hidden_output)
        if skipped_thinking and thinking_control.must_return_thinking(request):
            message = f"{self.name} sent no thinking, although reasoning_effort asks for it"
            if self._builder.opens_thinking(request) and not has_opened_block:
                # This response identified the server, so the next request can open the block.
                raise TransientError(message, usage=usage, retry_after=0)
            warnings += (message,)
        if has_opened_block and thinking and is_empty and finish == "stop":
            # The model wrote its reply inside the block that the request opened.
            thinking, text = "", thinking

        text = self._extract_continuation(request, body, text, usage)
        if "response_format" in body:
            self._builder.record_feature_result("response_format", succeeded=True)
            text = unwrap_allowed_text(text) if request.allowed_texts else text
        text, has_stop_string = truncate_at_stop(text, request.stop)
        if has_stop_string:
            finish = "stop"
        elif has_thinking and not (text or tool_calls):
            finish = "length"
        if has_thinking and finish == "length" and self._lacks_thinking_tokens(request, body):
            message = f"{self.name} is a reasoning model, but the request reserved no tokens for thinking"
            raise TransientError(message, usage=usage, retry_after=0)
        if has_thinking and finish == "length" and not (text or tool_calls):
            warnings += (f"{self.name} did not finish thinking, so a reply was lost: see thinking_tokens",)
        labels = {} if has_thinking else choice.compute_label_probabilities(request.labels)
        reply = Reply(text, usage, finish, thinking or "", labels, warnings=warnings, tool_calls=tool_calls)
        if not request.return_logprobs or (logprob := choice.mean_logprob) is None:
            return reply
        self._builder.record_feature_result("reply_logprobs", succeeded=True)
        return replace(reply, logprob=logprob, digit_entropy=choice.digit_surprisal)

    def _extract_continuation(self, request: Request, body: Body, text: str, usage: Usage) -> str:
        """Return the text that follows the prefill, which a server may continue, echo or ignore."""
        continuation = _strip_echo(text, request.prefill)
        if "\n" not in request.prefill or not text.strip():
            return continuation
        repeats_first_line = text.strip().splitlines()[:1] == request.prefill.strip().splitlines()[:1]
        has_restarted = repeats_first_line and (continuation == text or not continuation.strip())
        # Text that completes a partial line is not a repetition, even if it equals an earlier line.
        if not (has_restarted or request.prefill.endswith("\n")):
            return continuation
        if "continue_final_message" in body and not self._builder.opens_thinking(request):
            is_disabled = self._builder.record_feature_result("prefill", succeeded=not has_restarted)
            if is_disabled and has_restarted:
                self._builder.warnings.add(f"{self.name} ignores a prefill, so requests omit it")
                message = f"{self.name} restarted its reply instead of continuing the prefill"
                raise TransientError(message, usage=usage, retry_after=0)
        return strip_repeated_lines(continuation, request.prefill)

    def _lacks_thinking_tokens(self, request: Request, body: Body) -> bool:
        """Return whether the request was built before the model was known to be a reasoning model."""
        thinking_tokens = self._builder.thinking.get_reserved_tokens(request)
        visible_tokens = self._builder.get_requested_tokens(request) - thinking_tokens
        reserved_none = (request.reserved_tokens or get_max_tokens(body)) <= visible_tokens
        return bool(thinking_tokens) and (reserved_none or "stop" in body)


def _strip_echo(text: str, prefill: str) -> str:
    """Remove a leading copy of `prefill`, which some servers send with or without its whitespace."""
    if len(prefill.strip()) >= MIN_ECHO_LENGTH:
        for echo in (prefill.lstrip(), prefill.strip()):
            if text.lstrip().startswith(echo):
                return text.lstrip().removeprefix(echo)
    return text
