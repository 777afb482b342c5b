"""The implementation of the `Model` port for a Chat Completions endpoint."""

import asyncio
import math
import time
from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from antmoot.backends.remote.billing import (
    Billing,
    apportion_tokens,
    is_outcome_unknown,
    is_usage_of_one_choice,
)
from antmoot.backends.remote.client import Connection, RequestProgress
from antmoot.backends.remote.endpoint import CHAT_PATH, PROVIDERS, Endpoint, identify_server
from antmoot.backends.remote.errors import ErrorResponse
from antmoot.backends.remote.extra_fields import describe_settings
from antmoot.backends.remote.merging import ChoiceLimit, Outcome, SampleMerger, merge_requests
from antmoot.backends.remote.output_limit import get_max_tokens
from antmoot.backends.remote.probe import LOCAL_PROBE_TIMEOUT, REMOTE_PROBE_TIMEOUT, FeatureProbes, Probe
from antmoot.backends.remote.replicas import Replicas
from antmoot.backends.remote.reply_parser import ReplyParser
from antmoot.backends.remote.request_builder import Body, RequestBuilder, get_features, get_prompt_texts
from antmoot.backends.remote.schema import Choice, Completion, WireUsage
from antmoot.backends.remote.stream import StreamReader
from antmoot.backends.remote.tokens import estimate_max_tokens
from antmoot.backends.remote.truncation import TruncationDetector
from antmoot.core.errors import CallCancelled, ContextOverflowError, FatalError, ModelError, TransientError
from antmoot.core.ports import Capacity, ReasoningEffort, Reply, Request, is_merging_allowed
from antmoot.core.retries import deadline
from antmoot.core.usage import Price, Usage

BASE_TIMEOUT, TIMEOUT_PER_TOKEN = 600.0, 0.1
DEFAULT_STALL_TIMEOUT = 120.0
CUTOFF_MARGIN = 0.2
"""The seconds before a timeout at which the finished choices of a merged request are returned."""
REJECTION_STATUSES = (200, 400, 403, 422, 500)
"""The statuses with which servers reject an unsupported field or value."""


class RemoteModel:
    """A model at one server, or at a list of replicas."""

    def __init__(
        self,
        endpoint: Endpoint | Sequence[Endpoint],
        model: str,
        *,
        name: str | None = None,
        price: Price | None = None,
        concurrency: int | None = None,
        prefill: bool | None = None,
        thinking_tokens: int | None = None,
        stream: bool = True,
        merge_samples: bool | None = None,
        timeout: float | None = None,
        stall_timeout: float | None = None,
        reasoning_effort: ReasoningEffort | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> None:
        self.name = name or model
        self.served_name = model
        """The model's name at the server."""
        self.reasoning_effort, self.extra_body = reasoning_effort, extra_body or {}
        self.replicas = Replicas(endpoint, concurrency)
        primary = self.replicas.connections[0].endpoint
        self.identity = self.replicas.describe_model(self.name, model) + describe_settings(
            reasoning_effort, self.extra_body
        )
        self.billing = Billing(primary, model, price)
        self._timeout, self._stall_timeout = timeout, stall_timeout
        self._builder = RequestBuilder(
            primary.provider,
            model,
            prefill=prefill,
            thinking_tokens=thinking_tokens,
            stream=stream,
            reasoning_effort=reasoning_effort,
            extra_body=self.extra_body,
        )
        self._parser = ReplyParser(self.name, self._builder)
        if merge_samples is None:
            merge_samples = "n" not in primary.provider.unsupported_fields
        self._choice_limit = ChoiceLimit(is_enabled=merge_samples)
        self._merger = SampleMerger(self._complete_samples)
        is_remote = primary.provider.is_hosted or primary.url.startswith("https:")
        self._probes = FeatureProbes(REMOTE_PROBE_TIMEOUT if is_remote else LOCAL_PROBE_TIMEOUT)
        self._truncation_detector = TruncationDetector(self.name)
        self._has_succeeded = False
        self._extra_prompt_tokens = 0
        """The largest observed excess of the server's prompt token count over `estimate_max_tokens`."""

    @property
    def price(self) -> Price | None:
        return self.billing.price

    @property
    def prefills(self) -> bool:
        return self._builder.supports_prefill

    @property
    def capacity(self) -> Capacity:
        """The current concurrency limit, which all models at one server share."""
        return replace(
            self.replicas.capacity, default_thinking=self._builder.thinking.get_switchable_default()
        )

    @property
    def _max_choices(self) -> int:
        return min(self._choice_limit.max_choices, int(self.replicas.limit))

    def supports_field(self, field: str) -> bool:
        """Return whether a default request has `field`, such as `temperature`: it is not known to fail."""
        return field in self._builder.build_body(Request(()))

    def quote(self, request: Request) -> Usage:
        prompt_tokens = self._builder.estimate_max_prompt_tokens(request) + self._extra_prompt_tokens
        return _create_quote(prompt_tokens, self._builder.get_requested_tokens(request))

    def can_merge(self, request: Request) -> bool:
        """Return whether `request` would share an HTTP request with concurrent samples of its prompt."""
        is_sample = request.temperature and not request.labels
        if not (is_sample and is_merging_allowed.get() and self._max_choices > 1):
            return False
        # A complete response that comes after the deadline would lose the samples that finished before it.
        return self._builder.supports_streaming or deadline.get() == math.inf

    async def complete(self, request: Request) -> Reply:
        while True:
            if self.can_merge(request):
                outcome = await self._merger.submit_sample(request, self._max_choices)
            else:
                (outcome,) = await self._complete_samples([request])
            if isinstance(outcome, Reply):
                return outcome
            if outcome:
                raise outcome
            if _is_deadline_near():  # Another request would be cancelled, but billed.
                await asyncio.sleep(deadline.get() - time.monotonic() + CUTOFF_MARGIN)

    async def close(self) -> None:
        await self.replicas.aclose()

    async def _complete_samples(self, requests: Collection[Request]) -> list[Outcome]:
        """Send one request for all of `requests`, as `SampleMerger` specifies."""
        affinity_key = next(iter(requests)).affinity_key
        try:
            async with self.replicas.acquire_connection(affinity_key, len(requests)) as connection:
                request, choice_count = merge_requests(requests), len(requests)
                sent_request = self._truncation_detector.pad_request(request)
                choice_field = {"n": choice_count} if choice_count > 1 else {}
                # The body is built after queueing, so that it omits features that were disabled meanwhile.
                body, probe = await self._probes.admit_request(
                    lambda: self._builder.build_body(sent_request) | choice_field, get_features
                )
                if choice_count > self._choice_limit.max_choices:
                    self._probes.reject_probe(probe)
                    return [None] * len(requests)
                completion, reader = await self._send_request(connection, sent_request, body, probe)
            return self._build_outcomes(
                request, body, completion, reader, len(requests), is_padded=sent_request is not request
            )
        except ModelError as error:
            # The request is charged once.
            unbilled_error = copy(error)
            unbilled_error.usage = None
            return [error, *(copy(unbilled_error) for _ in range(len(requests) - 1))]

    async def _send_request(
        self, connection: Connection, request: Request, body: Body, probe: Probe
    ) -> tuple[Completion, StreamReader]:
        max_tokens, choice_count = get_max_tokens(body), body.get("n", 1)
        timeout = self._timeout or BASE_TIMEOUT + TIMEOUT_PER_TOKEN * max_tokens
        cutoff_time = min(deadline.get(), time.monotonic() + timeout) - CUTOFF_MARGIN
        # The default stall timeout starts at the first token: until then the server may queue or think.
        progress = RequestProgress(self._stall_timeout if self._builder.supports_streaming else None)
        stall_timeout = self._stall_timeout or DEFAULT_STALL_TIMEOUT
        reader = StreamReader(progress, max_tokens, stall_timeout, choice_count, cutoff_time)
        try:
            async with connection.open_response(
                CHAT_PATH, body, timeout_seconds=timeout, progress=progress
            ) as response:
                probe.finished.set()
                return await reader.read_completion(response), reader
        except asyncio.CancelledError:
            if usage := self.billing.estimate_partial_usage(progress, body, reader):
                raise CallCancelled(usage) from None
            raise
        except ModelError as error:
            if is_outcome_unknown(progress):
                prompt_tokens = self.quote(request).prompt_tokens
                error.usage = self.billing.compute_max_usage(prompt_tokens, max_tokens * choice_count)
            else:
                error.usage = self.billing.estimate_partial_usage(progress, body, reader)
            if self._adapt_to_error(request, body, error, progress.error_response):
                self._probes.reject_probe(probe)
                raise TransientError(
                    str(error), usage=error.usage, retry_after=0, extended_retries=True
                ) from None
            raise
        finally:
            probe.finished.set()
            if reader.is_done:  # Streaming is disabled if the stream omits the finish reason or the usage.
                self._builder.record_feature_result("stream", succeeded=reader.has_finish_and_usage)

    def _adapt_to_error(
        self, request: Request, body: Body, error: ModelError, response: ErrorResponse | None
    ) -> bool:
        """Learn from a rejected request, and return whether the next one would differ."""
        if not response or isinstance(error, FatalError):
            return False
        is_overflow = isinstance(error, ContextOverflowError)
        if is_overflow and response.is_rate_limit and "n" in body:
            # A provider refuses a request whose `n` times `max_tokens` exceeds its tokens per minute.
            self._choice_limit.halve_limit(body["n"])
            return True
        if response.status not in REJECTION_STATUSES:
            return False
        if "n" not in body:
            return self._builder.adapt_to_error(request, body, response)
        if not is_overflow and self._choice_limit.adapt_to_error(response, body["n"]):
            return True
        is_suspect = not (self._choice_limit.is_confirmed or is_overflow or response.status == 200)
        single_body = {field: value for field, value in body.items() if field != "n"}
        if self._builder.adapt_to_error(request, single_body, response, may_guess=not is_suspect):
            return True
        if is_suspect:
            self._choice_limit.disable_merging()
        return is_suspect

    def _build_outcomes(
        self,
        request: Request,
        body: Body,
        completion: Completion,
        reader: StreamReader,
        sample_count: int,
        *,
        is_padded: bool,
    ) -> list[Outcome]:
        """Return the outcomes of `sample_count` samples, whose usages add up to the request's."""
        total, token_counts = self._compute_usage(request, body, completion, reader)
        choices: Sequence[Choice] = completion.choices
        if reader.has_mixed_choices:
            self._choice_limit.disable_merging()
            raise TransientError(f"{self.name} sent several choices as one", usage=total, retry_after=0)
        warnings = self._check_usage(request, body, completion, total, max(token_counts), is_padded=is_padded)
        is_short = len(choices) < reader.choice_count and not reader.unfinished_count
        if reader.choice_count > 1:
            choices = self._choice_limit.select_independent_choices(choices, is_short=is_short)
        usages = self.billing.split_usage(total, token_counts[: min(len(choices), sample_count)])
        self._builder.thinking.record_server(identify_server(completion.system_fingerprint))
        reports_thinking = completion.usage is not None and completion.usage.includes_thinking
        parse_choice = partial(self._parser.parse_choice, request, body, reports_thinking=reports_thinking)
        outcomes: list[Outcome] = []
        for choice, usage, token_count in zip(choices, usages, token_counts, strict=False):
            try:
                outcomes.append(parse_choice(choice, usage, warnings, token_count=token_count))
                self._has_succeeded = True
            except TransientError as error:
                error.extended_retries = self._has_succeeded or error.retry_after == 0
                outcomes.append(error)
        # A lost choice was billed, so its sample must reserve budget again, which a retry does.
        is_lost = not (is_short or _is_deadline_near())
        return outcomes + [
            TransientError(f"{self.name} sent too few usable choices", retry_after=0) if is_lost else None
            for _ in range(sample_count - len(outcomes))
        ]

    def _compute_usage(
        self, request: Request, body: Body, completion: Completion, reader: StreamReader
    ) -> tuple[Usage, list[int]]:
        """Return the usage of the request, and the completion tokens of each of its choices."""
        max_tokens, choices = get_max_tokens(body), completion.choices
        if reader.is_stream and not (completion.usage or reader.is_done or reader.is_runaway):
            # Reading stopped between the end of a choice and the usage.
            thinks = self._builder.thinking.is_expected(request)
            token_counts = [
                max_tokens if thinks else min(estimate_max_tokens(choice.message.output_texts), max_tokens)
                for choice in choices
            ]
            total_tokens = sum(token_counts) + reader.unfinished_count * max_tokens
            max_usage = self.billing.compute_max_usage(self.quote(request).prompt_tokens, total_tokens)
            return max_usage, token_counts
        output_texts = [text for choice in choices for text in choice.message.output_texts]
        reported = completion.usage or WireUsage()
        reported_counts = reader.token_counts if completion.usage else None
        if not reported_counts and is_usage_of_one_choice(completion, output_texts):
            self._choice_limit.disable_merging()
            reported = reported.model_copy(update={"completion_tokens": None, "total_tokens": None})
        token_limit = math.inf if reader.is_runaway else max_tokens * len(choices)
        total = self.billing.compute_usage(reported, get_prompt_texts(body), output_texts, token_limit)
        return total, reported_counts or apportion_tokens(total.completion_tokens, choices, max_tokens)

    def _check_usage(
        self,
        request: Request,
        body: Body,
        completion: Completion,
        usage: Usage,
        max_choice_tokens: int,
        *,
        is_padded: bool,
    ) -> tuple[str, ...]:
        """Return the reply's warnings. Raise a `ModelError` if `usage` suggests a truncated prompt."""
        max_tokens = get_max_tokens(body)
        warnings = [*self._builder.get_warnings(request, body), *self.replicas.warnings]
        if max_choice_tokens > max_tokens:
            warnings.append(f"{self.name} ignores max_tokens, so a token or cost limit may be exceeded")
        if usage.estimated:
            return (*warnings, f"{self.name} reported no usage, so some token counts are estimates")
        max_prompt_tokens = self._builder.estimate_max_prompt_tokens(request)
        self._extra_prompt_tokens = max(self._extra_prompt_tokens, usage.prompt_tokens - max_prompt_tokens)
        warning = self._truncation_detector.check_usage(
            request,
            get_prompt_texts(body),
            usage,
            max_tokens=max_tokens,
            is_padded=is_padded,
            is_ollama=identify_server(completion.system_fingerprint) is PROVIDERS["ollama"],
        )
        return (*warnings, warning) if warning else tuple(warnings)


def _is_deadline_near() -> bool:
    return deadline.get() - time.monotonic() <= 2 * CUTOFF_MARGIN


@lru_cache(maxsize=64)
def _create_quote(prompt_tokens: int, completion_tokens: int) -> Usage:
    return Usage(calls=1, prompt_tokens=prompt_tokens, completion_tokens=completion_tokens)
