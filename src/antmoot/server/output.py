"""Converts a search's `Result` to an `Output`, within the client's token limit and stop strings."""

from dataclasses import replace

from antmoot.answers import get_output_type, states_answer
from antmoot.core.budget import LIMIT_STOP_REASONS
from antmoot.core.errors import BudgetExceededError
from antmoot.core.result import Result
from antmoot.core.text import truncate_at_stop
from antmoot.server.errors import ApiError
from antmoot.server.task import Output, Task

LOW_CONFIDENCE_MESSAGE = "I am not sure enough to give an answer."
REFUSAL_MESSAGE = "The model refused to answer."
DEFAULT_BYTES_PER_TOKEN, MIN_BYTES_PER_TOKEN = 4, 2


def build_output(result: Result, task: Task, short_answer: str | None) -> Output:
    """Return the winning reply of `result`, with its text truncated to the limits of `task`.

    Args:
        result: The result of the search.
        task: The client's request.
        short_answer: The value that the reply states, which replaces a reply that the limits would cut.
    """
    output = _build_unanswered_output(result, task) if result.answer is None else _build_winner_output(result)
    output = replace(
        output,
        tool_calls=output.tool_calls[: None if task.allows_parallel_calls else 1],
        warnings=[*result.warnings, *filter(None, [result.error]), *output.warnings],
    )
    if output.is_refusal or output.tool_calls or task.json_schema is not None:
        return output
    # The answer line is last, so truncation would remove it.
    can_abbreviate = not task.tools and states_answer(output.content)
    return _truncate_output(output, result, task, short_answer if can_abbreviate else None)


def _build_winner_output(result: Result) -> Output:
    text, answer = result.reasoning, result.answer_with_unit or ""
    if result.tool_calls:
        return Output(text, tool_calls=result.tool_calls)
    if result.question.json_schema is not None:
        return Output(answer)
    output_type = get_output_type(result.question)
    if output_type.is_whole_reply or output_type.is_executable or answer == text or states_answer(text):
        return Output(text or answer)
    return Output(f"{text}\nAnswer: {answer}".lstrip())


def _build_unanswered_output(result: Result, task: Task) -> Output:
    """Return a refusal or a single attempt, or raise the error that left the search without either."""
    text, is_comparable = result.reasoning, get_output_type(result.question).is_comparable
    withheld_output = Output(LOW_CONFIDENCE_MESSAGE, reasoning=text, is_refusal=True)
    requires_confidence = is_comparable and result.options.get("min_confidence")
    if result.is_withheld or (text and requires_confidence):
        return withheld_output
    if task.tools and (
        call := next((c for c in result.trace.calls if c.tool_calls and c.finish == "stop"), None)
    ):
        # An agent reports an invalid call to the model, which can then correct it.
        warning = "no reply contained a valid tool call, so the calls are a single attempt"
        attempt_output = Output(call.text, tool_calls=call.tool_calls, warnings=[warning])
        return withheld_output if requires_confidence else attempt_output
    finish_reasons = {call.finish for call in result.trace.calls if call.text.strip() in text}
    is_truncated = bool(finish_reasons & {"length", "abandoned"})
    if not text and "refusal" in finish_reasons:
        return Output(REFUSAL_MESSAGE, "content_filter", is_refusal=True)
    if not text and result.stop == "timeout":
        raise ApiError.for_timeout()
    if not text and result.stop in LIMIT_STOP_REASONS:
        raise BudgetExceededError(result.stop)
    if task.json_schema is not None and not is_truncated:
        raise ApiError(502, "invalid_response_format", "no reply from the model is valid under the schema")
    is_cut_by_client = (task.max_tokens and is_truncated) or (not is_comparable and task.stop)
    if not text and not is_cut_by_client:
        raise ApiError(502, "no_answer", "no reply from the model contained an answer")
    warnings = ["no reply contained a parsable answer, so the content is a single attempt"]
    return Output(text, "length" if is_truncated else "stop", warnings=warnings if is_comparable else ())


def _truncate_output(output: Output, result: Result, task: Task, short_answer: str | None) -> Output:
    max_bytes = _estimate_max_bytes(result, task.max_tokens) if task.max_tokens else None
    # A whitespace or punctuation stop string requests brevity. One that has words is part of a protocol.
    brevity_stops = [stop for stop in task.stop if stop.strip() in ("", ".", ",")]
    is_too_long = output.content != _truncate_bytes(output.content, max_bytes)
    if short_answer and (is_too_long or truncate_at_stop(output.content, brevity_stops)[1]):
        output = replace(output, content=short_answer, reasoning=output.content)
    text, has_stopped = truncate_at_stop(output.content, task.stop)
    if (truncated_text := _truncate_bytes(text, max_bytes)) != text:
        return replace(output, content=truncated_text, finish="length")
    if not has_stopped:
        return output
    stop_string = next(stop for stop in task.stop if output.content.startswith(stop, len(text)))
    return replace(output, content=text, finish="stop", stop_string=stop_string)


def _estimate_max_bytes(result: Result, max_tokens: int) -> int | None:
    """Estimate the bytes in `max_tokens` from the calls that wrote the text. None means all of it fits."""
    text = result.reasoning
    source_calls = [call for call in result.trace.calls if call.text.strip() and call.text.strip() in text]
    if any(call.text.strip() == text and call.usage.completion_tokens <= max_tokens for call in source_calls):
        return None
    measurable_calls = [call for call in source_calls if not call.thinking]
    token_count = sum(call.usage.completion_tokens for call in measurable_calls)
    byte_count = sum(len(call.text.encode()) for call in measurable_calls)
    if not token_count:
        return max_tokens * DEFAULT_BYTES_PER_TOKEN
    return int(max_tokens * max(byte_count / token_count, MIN_BYTES_PER_TOKEN))


def _truncate_bytes(text: str, max_bytes: int | None) -> str:
    return text.encode()[:max_bytes].decode(errors="ignore")
