"""Assembles the choices of a streamed response, and detects stalls and runaways."""

import asyncio
import math
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from pydantic import ValidationError

from antmoot.backends.remote.client import InvalidResponseError, RequestProgress, read_document
from antmoot.backends.remote.events import (
    DONE_MARKER,
    INCOMPLETE_STREAM_MESSAGE,
    is_event_stream,
    parse_chunk,
    read_events,
)
from antmoot.backends.remote.schema import (
    Choice,
    Chunk,
    Completion,
    Logprobs,
    TokenLogprob,
    WireFunction,
    WireMessage,
    WireToolCall,
    WireUsage,
    get_text_chunk_validator,
)

if TYPE_CHECKING:
    from antmoot.backends.remote.transport import Response

RUNAWAY_CHARACTERS_PER_TOKEN, RUNAWAY_MARGIN = 8, 1024
"""Twice the typical token length, so that no reply within `max_tokens` is truncated."""
RUNAWAY_GRACE_SECONDS = 0.1
"""The time to read the buffered events of a runaway reply, which is accepted if it is complete."""
USAGE_GRACE_SECONDS = 5.0
"""The time to wait for the usage event after the finish reason."""
MAX_JSON_VALUES = 500_000
"""The limit for each choice of a non-streamed response. A token with its log-probability has about ten."""


@dataclass
class _PartialToolCall:
    id: str | None
    name: str | None = None
    argument_fragments: list[str] = field(default_factory=list)

    def is_continued_by(self, fragment: WireToolCall) -> bool:
        """Some servers send each call complete, without an index or with the same index for all."""
        if fragment.id and self.id:
            return fragment.id == self.id
        return not (fragment.function.name and self.name)

    def to_wire_call(self) -> WireToolCall:
        function = WireFunction(name=self.name, arguments="".join(self.argument_fragments))
        return WireToolCall(id=self.id, function=function)


class _PartialChoice:
    def __init__(self, max_characters: int) -> None:
        self.max_characters = max_characters
        self.character_count = self.finish_count = 0
        self.thinking: list[str] = []
        self.content: list[str] = []
        self.refusal = ""
        self.tool_calls: list[_PartialToolCall] = []
        self.token_logprobs: list[TokenLogprob] = []
        self.finish_reason: str | None = None
        self._tool_calls_by_index: dict[int | None, _PartialToolCall] = {}

    @property
    def generated_text(self) -> str:
        arguments = [fragment for call in self.tool_calls for fragment in call.argument_fragments]
        return "".join(self.thinking + self.content + arguments)

    @property
    def is_runaway(self) -> bool:
        """Whether the text is far longer than `max_tokens` allows, and has not finished."""
        return self.character_count > self.max_characters and not self.finish_reason

    @property
    def has_ended(self) -> bool:
        return bool(self.finish_reason) or self.is_runaway

    def add_text(self, thinking: str | None, content: str | None) -> None:
        if thinking:
            self.thinking.append(thinking)
            self.character_count += len(thinking)
        if content is not None:
            self.content.append(content)
            self.character_count += len(content)

    def add_delta(self, delta: WireMessage) -> None:
        thinking, content = delta.extract_texts()
        self.add_text(thinking, None if delta.content is None else content)
        self.refusal = delta.refusal or self.refusal
        for fragment in delta.tool_calls or ():
            call = self._tool_calls_by_index.get(fragment.index)
            if not (call and call.is_continued_by(fragment)):
                call = self._tool_calls_by_index[fragment.index] = _PartialToolCall(fragment.id)
                self.tool_calls.append(call)
            call.name = call.name or fragment.function.name
            call.argument_fragments.append(fragment.function.arguments)
            self.character_count += 1 + len(fragment.function.arguments)

    def to_choice(self) -> Choice:
        message = WireMessage(
            content="".join(self.content) if self.content else None,
            reasoning="".join(self.thinking),
            refusal=self.refusal,
            tool_calls=[call.to_wire_call() for call in self.tool_calls],
        )
        logprobs = Logprobs(content=self.token_logprobs) if self.token_logprobs else None
        return Choice(message=message, finish_reason=self.finish_reason or "length", logprobs=logprobs)


class StreamReader:
    """Assembles a completion from a stream, or from a complete body if the server does not stream.

    Args:
        progress: The request whose stall timer each token resets.
        max_tokens: The limit on each choice's tokens.
        stall_timeout: The limit on the time between tokens, in seconds.
        choice_count: The request's `n`.
        cutoff_time: The monotonic time after which the choices that have ended do not wait for the others.
    """

    def __init__(
        self,
        progress: RequestProgress,
        max_tokens: int,
        stall_timeout: float,
        choice_count: int = 1,
        cutoff_time: float = math.inf,
    ) -> None:
        self._progress, self._stall_timeout = progress, stall_timeout
        self.choice_count, self._cutoff_time = choice_count, cutoff_time
        self._max_characters = RUNAWAY_CHARACTERS_PER_TOKEN * max_tokens + RUNAWAY_MARGIN
        self._choices: dict[int, _PartialChoice] = {}
        self._fingerprint: str | None = None
        self._latest_usage: WireUsage | None = None
        """Some servers repeat the usage, or send a running total, in every event."""
        self._usage_by_choice: dict[int, WireUsage] = {}
        """llama.cpp sends each choice's own usage in an event after its finish reason."""
        self._last_finished_index = 0
        self._stop_timer = asyncio.timeout(None)
        self.is_stream = False
        self.is_done = False
        """Whether the server sent the `[DONE]` marker."""

    @property
    def generated_text(self) -> str:
        return "".join(choice.generated_text for choice in self._choices.values())

    @property
    def is_runaway(self) -> bool:
        return any(choice.is_runaway for choice in self._choices.values())

    @property
    def unfinished_count(self) -> int:
        """The number of choices that the server may still have been generating when reading stopped.

        A choice that never started does not count if the server appears to have ignored it.
        """
        ended_count = sum(choice.has_ended for choice in self._choices.values())
        is_complete = self.is_done or self._latest_usage or len(self._choices) <= 1
        return 0 if is_complete and ended_count == len(self._choices) else self.choice_count - ended_count

    @property
    def has_mixed_choices(self) -> bool:
        """Whether the server sent several choices under one index, so that their texts are interleaved."""
        return [choice.finish_count for choice in self._choices.values()] == [self.choice_count] != [1]

    @property
    def has_finish_and_usage(self) -> bool:
        return bool(self._has_finish_reason() and self._latest_usage)

    @property
    def token_counts(self) -> list[int] | None:
        """The completion tokens of each choice, if the server reported them separately."""
        if self.choice_count == 1 or self._usage_by_choice.keys() != self._choices.keys():
            return None
        return [self._usage_by_choice[index].generated_tokens for index in sorted(self._choices)]

    @property
    def usage(self) -> WireUsage | None:
        """The reported usage of the whole request."""
        if not (token_counts := self.token_counts):
            return self._latest_usage
        # The first choice computes the prompt, and the others copy its cache.
        first_usage = self._usage_by_choice[min(self._choices)]
        return first_usage.model_copy(update={"completion_tokens": sum(token_counts)})

    async def read_completion(self, response: Response) -> Completion:
        """Return the choices that ended, of which there is at least one, and at most `choice_count`."""
        if not is_event_stream(response):
            completion = await read_document(response, Completion, MAX_JSON_VALUES * self.choice_count)
            del completion.choices[self.choice_count :]
            return completion
        self.is_stream = True
        with suppress(TimeoutError):
            async with self._stop_timer:
                await read_events(response, self._add_events, self._has_finish_reason, self.choice_count)
        choices = [choice.to_choice() for _, choice in sorted(self._choices.items()) if choice.has_ended]
        if not choices:
            raise InvalidResponseError(INCOMPLETE_STREAM_MESSAGE)
        is_usage_partial = self.is_runaway or (self.unfinished_count and not self.is_done)
        usage = None if is_usage_partial else self.usage
        return Completion(choices=choices, usage=usage, system_fingerprint=self._fingerprint)

    def _has_finish_reason(self) -> bool:
        return any(choice.finish_reason for choice in self._choices.values())

    def _get_choice(self, index: int | None) -> _PartialChoice | None:
        index = index or 0
        if index not in self._choices and 0 <= index < self.choice_count:
            self._choices[index] = _PartialChoice(self._max_characters)
        return self._choices.get(index)

    def _add_events(self, payloads: list[str]) -> None:
        validate_text_chunk, has_progress, has_ended = get_text_chunk_validator(), False, False
        for data in payloads:
            try:
                (part,) = validate_text_chunk(data)["choices"]
            except ValidationError:
                if data == DONE_MARKER:
                    self.is_done = has_ended = True
                else:
                    has_ended |= self._add_chunk(parse_chunk(data))
                continue
            if choice := self._choices.get(part["index"]) or self._get_choice(part["index"]):
                delta = part["delta"]
                thinking, content = (
                    delta.get("reasoning_content") or delta.get("reasoning"),
                    delta.get("content"),
                )
                choice.add_text(thinking, content)
                has_progress = has_progress or bool(thinking or content)
                has_ended = has_ended or choice.character_count > self._max_characters
        if has_progress:
            self._progress.reset_stall_timer(self._stall_timeout)
        if has_ended:
            self._schedule_stop()

    def _add_chunk(self, chunk: Chunk) -> bool:
        """Add a chunk of any form, and return whether one of its choices has ended."""
        self._fingerprint = chunk.system_fingerprint or self._fingerprint
        if chunk.usage:
            self._latest_usage = chunk.usage
            if not chunk.choices:
                self._usage_by_choice[self._last_finished_index] = chunk.usage
        has_ended = False
        for part in chunk.choices or ():
            if not (choice := self._get_choice(part.index)):
                continue
            previous_count = choice.character_count
            if part.logprobs:
                choice.token_logprobs += part.token_logprobs[
                    : self._max_characters - len(choice.token_logprobs)
                ]
            if part.delta:
                choice.add_delta(part.delta)
            if part.finish_reason:
                choice.finish_reason, self._last_finished_index = part.finish_reason, part.index or 0
                choice.finish_count += 1
            if part.finish_reason or choice.character_count > previous_count:
                self._progress.reset_stall_timer(self._stall_timeout)
            has_ended |= choice.has_ended
        return has_ended

    def _schedule_stop(self) -> None:
        """Limit the wait for the rest of the stream, which must not cost the choices that have ended."""
        choices = self._choices.values()
        have_ended = self.is_done or all(choice.has_ended for choice in choices)
        if have_ended and self.is_runaway:
            seconds = RUNAWAY_GRACE_SECONDS
        elif have_ended and (self.is_done or len(choices) == self.choice_count):
            seconds = min(USAGE_GRACE_SECONDS, self._stall_timeout / 2)
        else:
            seconds = self._cutoff_time - time.monotonic()
        stop_time = asyncio.get_running_loop().time() + seconds
        if stop_time + RUNAWAY_GRACE_SECONDS < (self._stop_timer.when() or math.inf):
            self._stop_timer.reschedule(stop_time)
