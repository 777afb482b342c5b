"""The usage and cost of a call: reported by the server, estimated, or bounded if the reply was lost."""

import math
import time
from collections.abc import Sequence

from antmoot.backends.remote.client import RequestProgress
from antmoot.backends.remote.endpoint import Endpoint, get_list_price
from antmoot.backends.remote.errors import MALFORMED_BODY_MESSAGE
from antmoot.backends.remote.events import INCOMPLETE_STREAM_MESSAGE
from antmoot.backends.remote.output_limit import get_max_tokens
from antmoot.backends.remote.request_builder import Body, get_prompt_texts
from antmoot.backends.remote.schema import Choice, Completion, WireUsage
from antmoot.backends.remote.stream import StreamReader
from antmoot.backends.remote.tokens import estimate_min_tokens, estimate_tokens
from antmoot.core.usage import Price, Usage

TYPICAL_TOKENS_PER_SECOND = 50


class Billing:
    """Computes the usage of one model's calls, at `price` or else at the provider's list price."""

    def __init__(self, endpoint: Endpoint, model: str, price: Price | None) -> None:
        self._prefix, self._model, self._configured_price = endpoint.prefix, model, price
        self._uses_reported_cost = price is None and endpoint.provider.reports_cost

    @property
    def price(self) -> Price | None:
        return self._configured_price or get_list_price(self._prefix, self._model)

    def compute_usage(
        self, reported: WireUsage, prompt_texts: Sequence[str], output_texts: Sequence[str], max_tokens: float
    ) -> Usage:
        """Return a reply's usage. A count that is missing from `reported` is estimated from the texts."""
        prompt_tokens = reported.prompt_tokens or estimate_tokens(prompt_texts)
        usage = Usage(
            calls=1,
            prompt_tokens=prompt_tokens,
            cached_tokens=min(reported.cached_tokens, prompt_tokens),
            completion_tokens=reported.generated_tokens
            or int(min(estimate_tokens(output_texts), max_tokens)),
            estimated=not reported.prompt_tokens or (not reported.generated_tokens and any(output_texts)),
        )
        if self._uses_reported_cost and reported.cost is not None:
            return usage.model_copy(update={"cost": reported.cost})
        return usage.with_cost(
            self.price, min(reported.cache_write_tokens, prompt_tokens - usage.cached_tokens)
        )

    def compute_max_usage(self, prompt_tokens: int, completion_tokens: int) -> Usage:
        """Return the most that a provider can bill for a call with these upper bounds."""
        usage = Usage(
            calls=1, prompt_tokens=prompt_tokens, completion_tokens=completion_tokens, estimated=True
        )
        return usage.with_cost(self.price, cache_write_tokens=prompt_tokens)

    def estimate_partial_usage(
        self, progress: RequestProgress, body: Body, reader: StreamReader
    ) -> Usage | None:
        """Estimate the usage of a call that was cancelled or failed. Return None if it was not sent."""
        if progress.sent_at is None:
            return None
        if progress.error_response and progress.error_response.status != 200 and not reader.generated_text:
            return Usage(calls=1).with_cost(self.price)
        seconds = time.monotonic() - progress.sent_at
        output_tokens = round(seconds * TYPICAL_TOKENS_PER_SECOND * reader.choice_count)
        if reader.generated_text:
            reported_tokens = reader.usage.generated_tokens if reader.usage else 0
            output_tokens = max(estimate_tokens([reader.generated_text]), reported_tokens)
        return Usage(
            calls=1,
            prompt_tokens=estimate_tokens(get_prompt_texts(body)),
            completion_tokens=min(output_tokens, get_max_tokens(body) * reader.choice_count),
            estimated=True,
        ).with_cost(self.price)

    def split_usage(self, total: Usage, token_counts: Sequence[int]) -> list[Usage]:
        """Return the usage of each sample of one request, given the completion tokens of each.

        The first sample is charged whatever the others are not: the prompt, and any unused choices.
        """
        if len(token_counts) == 1:
            return [total]
        price = self.price
        others = [
            Usage(calls=1, completion_tokens=token_count, estimated=total.estimated).with_cost(price)
            for token_count in token_counts[1:]
        ]
        if self._uses_reported_cost and total.cost is not None:  # It may differ from the list price.
            token_cost = total.cost / total.tokens
            others = [usage.model_copy(update={"cost": token_cost * usage.tokens}) for usage in others]
        remainder = {
            "completion_tokens": total.completion_tokens - sum(token_counts[1:]),
            "cost": total.cost and total.cost - sum(usage.cost or 0 for usage in others),
        }
        return [total.model_copy(update=remainder), *others]


def apportion_tokens(total_tokens: int, choices: Sequence[Choice], max_tokens: int) -> list[int]:
    """Divide `total_tokens` among `choices` by the length of their texts. The counts add up exactly.

    A choice that stopped at the limit gets `max_tokens`, and none gets more unless the total implies it.
    """
    if len(choices) == 1:
        return [total_tokens]
    limit = max(max_tokens, math.ceil(total_tokens / len(choices)))
    lengths = [1 + sum(map(len, choice.message.output_texts)) for choice in choices]
    is_truncated = [choice.finish_reason == "length" for choice in choices]
    if sum(is_truncated) * limit > total_tokens:
        is_truncated = [False] * len(choices)
    token_counts, remaining_length = [0] * len(choices), sum(lengths)
    for index in sorted(range(len(choices)), key=lambda i: (is_truncated[i], lengths[i]), reverse=True):
        share = -(-total_tokens * lengths[index] // remaining_length)
        token_counts[index] = limit if is_truncated[index] else min(share, limit)
        total_tokens -= token_counts[index]
        remaining_length -= lengths[index]
    return token_counts


def is_usage_of_one_choice(completion: Completion, output_texts: Sequence[str]) -> bool:
    """Return whether `completion` has several choices, but its usage cannot cover their `output_texts`."""
    if len(completion.choices) == 1:
        return False
    reported_tokens = completion.usage.generated_tokens if completion.usage else 0
    # A tokenizer may merge short words, so the count must also be below the typical one.
    is_too_low = 0 < reported_tokens < min(estimate_min_tokens(output_texts), estimate_tokens(output_texts))
    return bool(completion.timings) or is_too_low


def is_outcome_unknown(progress: RequestProgress) -> bool:
    """Return whether a failed request was sent, and the server may have billed a whole reply."""
    if not (error := progress.error_response):
        return progress.sent_at is not None
    is_cut = progress.status == 200 and error.message in (INCOMPLETE_STREAM_MESSAGE, MALFORMED_BODY_MESSAGE)
    return is_cut or error.status == 504
