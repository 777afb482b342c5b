"""Generating a complete solution or a short auxiliary text, and parsing the reply."""

import asyncio
import re
from collections.abc import Awaitable
from dataclasses import replace

from antmoot.answers import get_output_type, states_answer
from antmoot.core.errors import FatalError, ModelError
from antmoot.core.ports import Reply, Request
from antmoot.core.run import Run, call_user_function
from antmoot.core.solution import Answer, Solution
from antmoot.core.text import split_thinking
from antmoot.reasoning.prompts import (
    Messages,
    append_rejection,
    append_turn,
    get_revision_prefill,
    join_revision,
    opening,
)

ANSWER_MAX_TOKENS = 64
AUXILIARY_MAX_TOKENS = 96


def build_request(
    run: Run,
    messages: Messages | None = None,
    *,
    temperature: float = 0.0,
    top_p: float = 1.0,
    prefill: str = "",
) -> Request:
    """Build the request for a complete solution, with the constraints of the question's output type.

    If the user's check has rejected an answer with a message, the prompt ends with that message.

    Args:
        run: The run that will make the call.
        messages: The prompt. It defaults to `opening(run.question)`.
        temperature: The sampling temperature. 0 is greedy.
        top_p: The nucleus sampling threshold.
        prefill: The start of the reply. It is dropped unless the output type supports steps.
    """
    output_type = get_output_type(run.question)
    prefill = prefill if output_type.supports_steps else ""
    messages = append_rejection(messages or opening(run.question), run.question, run.rejection_messages)
    request = Request(messages, run.reply_tokens, temperature, top_p, prefill=prefill)
    return output_type.constrain_request(request)


async def attempt(
    run: Run,
    messages: Messages | None = None,
    *,
    temperature: float = 0.0,
    top_p: float = 1.0,
    revising: bool = False,
    model: str | None = None,
    purpose: str = "solve",
) -> Solution:
    """Generate one chain of thought and parse it with `read`.

    Args:
        run: The run that makes the call.
        messages: The prompt. It defaults to `opening(run.question)`.
        temperature: The sampling temperature. 0 is greedy.
        top_p: The nucleus sampling threshold.
        revising: Whether the prompt contains previous solutions. If so, the reply is prefilled so
            that the model solves the question again instead of copying them.
        model: The name of the model to call. It defaults to the central model.
        purpose: The label of the call in the trace.

    Returns:
        The solution, whose `answer` is None if the reply was truncated or has no readable answer.

    Raises:
        ModelError: The call failed after its retries.
        BudgetExceededError: The budget does not allow the call.
    """
    prefill = get_revision_prefill(run.question, run.model(model).prefills) if revising else ""
    request = build_request(run, messages, temperature=temperature, top_p=top_p, prefill=prefill)
    reply = await run.ask(request, model=model, purpose=purpose)
    return await read(run, reply, join_revision(prefill, reply.text), verdict=reply.text.strip())


async def read(
    run: Run, reply: Reply, reasoning: str | None = None, *, verdict: str | None = None
) -> Solution:
    """Parse a reply into a solution, apply the user's check, and add it to the run's candidates.

    Args:
        run: The run that made the call.
        reply: The model's reply.
        reasoning: The complete text of the solution, if `reply` holds only its end.
        verdict: The text to extract the answer from. It defaults to the complete text.

    Returns:
        The solution, whose `answer` is None if the reply was truncated or has no readable answer.
    """
    reasoning = (reply.text if reasoning is None else reasoning).strip()
    answer_text = reasoning if verdict is None else verdict
    answer = None
    if reply.finish == "stop":
        answer = await get_output_type(run.question).parse_reply(replace(reply, text=answer_text))
    if answer and run.key:
        key = await call_user_function("key", run.key, answer.text)
        answer = Answer(answer.text, f"user:{key!r}", answer.unit)
    if run.check:
        # Concurrent samples build their prompts before any verdict, even if a journal replies at once.
        await asyncio.sleep(0)
    verified = await run.verify(answer.text) if answer else None
    return run.add_candidate(Solution(reasoning, answer, verified=verified, call=reply.call, reply=reply))


async def request_final_answer(run: Run, reasoning: str, *, model: str | None = None) -> Solution:
    """Ask the model for only the answer line of `reasoning`, and return the completed solution."""
    prefill = "Answer:" if run.model(model).prefills else ""
    messages = append_turn(opening(run.question), reasoning, 'Give only the final line, "Answer: ...".')
    request = Request(messages, ANSWER_MAX_TOKENS, prefill=prefill, stop=("\n",) if prefill else ())
    reply = await run.ask(request, model=model, purpose="conclude")
    final_line = prefill + split_thinking(reply.text)[1].removeprefix(prefill)
    reasoning = reasoning.strip()
    if not reasoning.endswith(final_line.strip()):
        reasoning = f"{reasoning}\n{final_line}"
    return await read(run, reply, reasoning, verdict=final_line)


async def generate_auxiliary_text(
    run: Run,
    messages: Messages,
    prefix: str,
    *,
    purpose: str,
    temperature: float = 0.0,
    until: tuple[str, ...] = ("\n",),
    model: str | None = None,
) -> str:
    """Generate a few sentences, and drop any that state a final answer. Return "" if the call fails.

    If the model supports prefill, the text starts with `prefix` and ends at a stop string, which
    prevents a small model from solving the whole question instead.
    """
    prefill = prefix if run.model(model).prefills else ""
    request = Request(
        messages, AUXILIARY_MAX_TOKENS, temperature, stop=until if prefill else (), prefill=prefill
    )
    reply = await suppress_model_error(run, run.ask(request, model=model, purpose=purpose))
    if reply is None or reply.finish == "refusal" or not reply.text.strip():
        return ""
    text = prefill + reply.text
    if reply.finish == "length" and (complete_sentences := re.match(r"(?s).*(?:[.!?](?=\s)|\n)", text)):
        text = complete_sentences[0]
    sentences = re.split(r"(?<=\n)|(?<=[.!?] )", text)
    return "".join(sentence for sentence in sentences if not states_answer(sentence)).strip()


def count_calls_within_budget(run: Run, requested_count: int) -> int:
    """Return how many auxiliary calls, up to `requested_count`, still leave budget for one solution.

    Without this limit, a strategy that prepares before it solves could exhaust the budget with no answer.
    """
    model, messages = run.model(), opening(run.question)
    auxiliary_usage, solution_usage = (
        model.quote(Request(messages, max_tokens)).with_cost(model.price).model_copy(update={"calls": 1})
        for max_tokens in (AUXILIARY_MAX_TOKENS, run.reply_tokens)
    )
    allowed_count = run.budget.count_affordable_calls(run.trace.usage, auxiliary_usage, solution_usage)
    if allowed_count < requested_count:
        run.warnings.add("the strategy made fewer calls, to reserve enough of the budget for one solution")
    return int(min(allowed_count, requested_count))


async def suppress_model_error[T](run: Run, awaitable: Awaitable[T]) -> T | None:
    """Return the result of `awaitable`. On a non-fatal `ModelError`, add a warning and return None."""
    try:
        return await awaitable
    except FatalError:
        raise
    except ModelError as error:
        run.warnings.add(f"a call failed: {error}")
        return None
