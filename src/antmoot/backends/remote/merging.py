"""Merges concurrent samples of one prompt into one request with `n` choices."""

import asyncio
import re
import zlib
from collections.abc import Callable, Collection, Coroutine, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from antmoot.backends.remote.errors import ErrorResponse
from antmoot.backends.remote.extra_fields import forwarded_fields
from antmoot.backends.remote.schema import Choice
from antmoot.core.errors import CallCancelled, ModelError
from antmoot.core.ports import Model, Reply, Request
from antmoot.core.samples import copy_with, get_prompt_fields
from antmoot.core.sampling_check import MIN_PROMPTS, MIN_TEXT_LENGTH

MAX_CHOICES = 128
"""OpenAI's limit on `n`."""
FIELD_PATTERN = r"(?<![\\\w])n\b(?!/)|n_cmpl|candidate|choices"
LIMIT_PATTERN = re.compile(
    r"(?:<=|at most|maximum(?: of| is)?|up to|or equal to|between 1 and|\[1,) ?(\d{1,4})\b", re.IGNORECASE
)

Outcome = Reply | ModelError | None
"""The result of one sample. None means that the response had no choice for it, so it is sent again."""
SendSamples = Callable[[Collection[Request]], Coroutine[Any, Any, list[Outcome]]]


class ChoiceLimit:
    """The largest `n` that one model honours, as learned from its responses."""

    def __init__(self, *, is_enabled: bool) -> None:
        self.max_choices = MAX_CHOICES if is_enabled else 1
        self.is_confirmed = False
        """Whether a response has had several choices."""
        self._has_varied = False
        self._identical_response_count = 0

    def adapt_to_error(self, error: ErrorResponse, choice_count: int) -> bool:
        """Lower the limit if `error` rejects an `n` of `choice_count`, and return whether it does."""
        if error.param != "n" and not error.matches_pattern(FIELD_PATTERN):
            return False
        limits = [
            limit for limit in map(int, LIMIT_PATTERN.findall(error.message)) if 0 < limit < choice_count
        ]
        self.max_choices = min(self.max_choices, max(limits, default=1))
        return True

    def halve_limit(self, choice_count: int) -> None:
        self.max_choices = min(self.max_choices, choice_count // 2)

    def disable_merging(self) -> None:
        self.max_choices = 1

    def select_independent_choices(self, choices: Sequence[Choice], *, is_short: bool) -> Sequence[Choice]:
        """Learn from the response to a merged request, and return the choices that are separate samples.

        Args:
            choices: The choices that ended.
            is_short: Whether the server ended the response with fewer choices than were requested.
        """
        if is_short and not self.is_confirmed:
            self.max_choices = min(self.max_choices, len(choices))
        if len(choices) == 1 or self._has_varied:
            return choices
        self.is_confirmed = True
        first_text, *other_texts = ("".join(choice.message.output_texts) for choice in choices)
        self._has_varied = any(text != first_text for text in other_texts)
        if self._has_varied:
            return choices
        # The server may give every choice the same seed. Short texts are often equal by chance.
        self._identical_response_count += 1
        if len(first_text) < MIN_TEXT_LENGTH and self._identical_response_count < MIN_PROMPTS:
            return choices
        self.disable_merging()
        return choices[:1]


@dataclass
class _Group:
    """The samples that share one request."""

    shared_fields: tuple[object, ...]
    task: asyncio.Task[dict[object, Outcome]] = field(init=False)
    requests: dict[object, Request] = field(default_factory=dict)
    """The samples that have not been cancelled, in launch order, each under a unique token."""
    finished: asyncio.Event = field(default_factory=asyncio.Event)


class SampleMerger:
    """Groups the requests that differ only in their seeds, and start in one iteration of the event loop.

    That is how `Run.map` launches a vote, so the groups do not depend on the order in which replies arrive.

    Args:
        send_samples: Sends one request. Its argument is a live view, from which cancelled samples
            disappear. It returns one outcome for each sample that remains, which includes all the usage.
    """

    def __init__(self, send_samples: SendSamples) -> None:
        self._send_samples = send_samples
        self._open_groups: dict[Hashable, list[_Group]] = {}

    async def submit_sample(self, request: Request, max_choices: int) -> Outcome:
        """Send `request` in a group of at most `max_choices`. The last sample to be cancelled stops it."""
        group, token = self._find_open_group(request, max_choices), object()
        group.requests[token] = request
        try:
            await group.finished.wait()
        except asyncio.CancelledError:
            del group.requests[token]
            if not (group.requests or group.task.done()):
                group.task.cancel()
                await group.task  # Raises `CallCancelled` with the usage of the whole request.
            if group.task.done() and not group.task.cancelled():
                outcome = group.task.result().get(token)
                if outcome and outcome.usage:
                    raise CallCancelled(outcome.usage) from None
            raise
        return group.task.result()[token]

    def _find_open_group(self, request: Request, max_choices: int) -> _Group:
        if not self._open_groups:
            asyncio.get_running_loop().call_soon(self._open_groups.clear)
        # The identity of `forwarded_fields` separates the clients of antmoot's server.
        groups = self._open_groups.setdefault((request.affinity_key, id(forwarded_fields.get())), [])
        shared_fields = request.reserved_tokens, get_prompt_fields(request)
        for group in reversed(groups):
            if group.shared_fields == shared_fields and 0 < len(group.requests) < max_choices:
                return group
        groups.append(group := _Group(shared_fields))
        group.task = asyncio.create_task(self._send_group(group))
        return group

    async def _send_group(self, group: _Group) -> dict[object, Outcome]:
        try:
            outcomes = await self._send_samples(group.requests.values())
            return dict(zip(group.requests, outcomes, strict=True))
        finally:
            group.finished.set()


def can_merge(model: Model, request: Request) -> bool:
    """Return whether `model` would send `request` together with concurrent samples of its prompt."""
    return hasattr(model, "can_merge") and bool(model.can_merge(request))


def merge_requests(requests: Collection[Request]) -> Request:
    """Return the request that stands for all of `requests`.

    Servers seed choice `i` with `seed + i`. The seed depends on every sample's own, so that a request for
    only the missing samples of a vote does not repeat the choices of an earlier request.
    """
    first, *others = requests
    if not others:
        return first
    checksum = zlib.crc32(str([request.seed for request in requests]).encode())
    return copy_with(first, seed=checksum >> 2)
