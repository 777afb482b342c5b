"""Requesting a one-token label, by its probability if the backend reports it, or else from the text."""

import re
from collections.abc import Mapping, Sequence
from math import fsum

from antmoot.core.ports import Request
from antmoot.core.run import Run
from antmoot.reasoning.attempts import suppress_model_error
from antmoot.reasoning.prompts import Messages

LABEL_MAX_TOKENS = 16


async def request_labels(
    run: Run,
    messages: Messages,
    labels: tuple[str, ...],
    *,
    model: str | None = None,
    temperature: float = 0.0,
    purpose: str = "rate",
) -> Mapping[str, float]:
    """Return the probability of each label from one call. It is empty if the reply contains no label."""
    request = Request(messages, LABEL_MAX_TOKENS, temperature, labels=labels)
    reply = await run.ask(request, model=model, purpose=purpose)
    if reply.labels:
        return reply.labels
    if label := _find_label(reply.text, labels):
        return {label: 1.0}
    run.warnings.add("a rating could not be read")
    return {}


async def poll_labels(
    run: Run,
    messages: Messages,
    labels: Sequence[str],
    ballot_count: int,
    temperature: float,
    *,
    purpose: str,
) -> dict[str, float]:
    """Return each label's share of the readable ballots. It is empty if none is readable.

    Label probabilities are the limit of infinitely many ballots, so one call suffices if the backend
    reports them. If `ballot_count` is 1, the call is greedy and `temperature` is ignored.
    """
    ballot_temperature = temperature if ballot_count > 1 else 0.0

    async def request_ballot(_: int) -> Mapping[str, float]:
        request = request_labels(
            run, messages, tuple(labels), temperature=ballot_temperature, purpose=purpose
        )
        return await suppress_model_error(run, request) or {}

    # The first wave is one call, which shows whether the backend reports probabilities.
    ballots = await run.map(
        request_ballot,
        range(ballot_count),
        until=lambda completed: len(completed[0]) > 1,
        wave=lambda completed: ballot_count * len(completed),
    )
    readable = [ballot for ballot in ballots if ballot]
    if not readable:
        return {}
    return {label: fsum(ballot.get(label, 0) for ballot in readable) / len(readable) for label in labels}


def _find_label(text: str, labels: tuple[str, ...]) -> str | None:
    """Find a label as the first word, as any number, or as the last word.

    Other positions are ignored, because "there is no error" does not mean No.
    """
    labels_by_word = {label.lower(): label for label in labels}
    words = re.findall(r"\w+", text.lower())
    eligible_words = [*words[:1], *filter(str.isdigit, words), *words[-1:]]
    return next((labels_by_word[word] for word in eligible_words if word in labels_by_word), None)
