"""Spending limits, their enforcement, and all arithmetic on them."""

import asyncio
import math
from collections.abc import Collection
from dataclasses import replace
from typing import Annotated

from pydantic import ConfigDict, Field
from pydantic.dataclasses import dataclass

from antmoot.core.errors import BudgetExceededError, InputError
from antmoot.core.ports import Model, Request
from antmoot.core.usage import Usage

MIN_REPLY_TOKENS = 16
MIN_COST_LIMIT = 1e-12
MAX_UNSUMMED_USAGES = 256
LIMIT_STOP_REASONS = ("max_calls", "max_tokens", "max_cost")
"""The values of `Result.stop` that name a spending limit."""


@dataclass(frozen=True, config=ConfigDict(extra="forbid", allow_inf_nan=False))
class Budget:
    """Hard limits on a question or a batch. None means no limit.

    Args:
        calls: Requests sent, including retries.
        tokens: Prompt and completion tokens, including cached ones.
        cost: Dollars. Every model needs a price.
        seconds: Wall-clock time.
    """

    calls: Annotated[int, Field(gt=0)] | None = None
    tokens: Annotated[int, Field(gt=0)] | None = None
    cost: Annotated[float, Field(gt=0)] | None = None
    seconds: Annotated[float, Field(gt=0)] | None = None

    def get_used_fraction(self, usage: Usage) -> float:
        """Return the largest fraction of any spending limit that `usage` takes, or 0 without limits."""
        return max((used / limit for limit, used in self._pair_with(usage) if limit), default=0)

    def get_coverage(self, usage: Usage) -> float:
        """Return how many times the budget pays for `usage`. It is infinite if no limit applies."""
        fraction = self.get_used_fraction(usage)
        return 1 / fraction if fraction else math.inf

    def get_remaining(self, usage: Usage) -> Budget:
        """Return what `usage` leaves of each spending limit. `seconds` is kept.

        Raises:
            BudgetExceededError: Nothing remains of a limit.
        """
        calls = self.calls and self.calls - usage.calls
        tokens = self.tokens and self.tokens - usage.tokens
        cost = self.cost and self.cost - (usage.cost or 0)
        for name, remaining in zip(LIMIT_STOP_REASONS, (calls, tokens, cost), strict=True):
            if remaining is not None and remaining <= 0:
                raise BudgetExceededError(name)
        return Budget(calls, tokens, cost, self.seconds)

    def subtract_runs(self, usages: Collection[Usage]) -> Budget:
        """Return what several runs leave of a shared budget, without `seconds`.

        An exhausted budget becomes one that admits no call, so that journaled calls still replay.
        """
        total, dollars = Usage.total(usages), sum(usage.cost or 0 for usage in usages)
        if self.calls and self.calls <= total.calls:
            return Budget(tokens=1, cost=self.cost and max(self.cost - dollars, MIN_COST_LIMIT))
        return Budget(
            calls=self.calls and self.calls - total.calls,
            tokens=self.tokens and max(self.tokens - total.tokens, 1),
            cost=self.cost and max(self.cost - dollars, MIN_COST_LIMIT),
        )

    def divide(self, part_count: int) -> Budget:
        """Return an equal part of the token and cost limits. The other limits are kept."""
        return replace(
            self,
            tokens=self.tokens and max(1, self.tokens // part_count),
            cost=self.cost and self.cost / part_count,
        )

    def count_affordable_calls(self, usage: Usage, per_call: Usage, reserved: Usage) -> float:
        """Return how many calls of `per_call` fit after `usage`, while `reserved` stays available.

        `reserved` is an upper bound that is seldom reached, so it counts for at most half of a limit.
        """
        counts = [
            (limit - used - min(reservation, limit / 2)) // amount
            for (limit, used), (_, amount), (_, reservation) in zip(
                *map(self._pair_with, (usage, per_call, reserved)), strict=True
            )
            if limit and amount
        ]
        return max(0, min(counts, default=math.inf))

    def _pair_with(self, usage: Usage) -> list[tuple[float | None, float]]:
        return [(self.calls, usage.calls), (self.tokens, usage.tokens), (self.cost, usage.cost or 0)]


class BudgetTracker:
    """Enforces a budget by reserving each call's maximum usage before the call is sent."""

    def __init__(self, budget: Budget, usage: Usage | None = None) -> None:
        self.budget = budget
        self.is_limited = bool(budget.calls or budget.tokens or budget.cost)
        self._usages = [usage] if usage else []
        """The terms of `spent`, which are added up only when it is read."""
        self._reservations: dict[int, Usage] = {}
        """The reservations of the calls in flight, by object ID."""
        self._lock = asyncio.Lock()
        self._released = asyncio.Event()

    @property
    def spent(self) -> Usage:
        if len(self._usages) != 1:
            self._usages = [Usage.total(self._usages)]
        return self._usages[0]

    @spent.setter
    def spent(self, usage: Usage) -> None:
        self._usages = [usage]

    async def reserve(self, model: Model, request: Request) -> Usage:
        """Reserve usage for one call, in first-in, first-out order.

        Calls in flight seldom use their whole reservation, so a call that does not fit waits for them.
        Only then is its reply shortened to the remaining tokens, or the call refused.
        """
        if self.budget.cost is not None and model.price is None:
            raise InputError(
                f"a cost limit needs a price for {model.name}: set input_price and output_price in a config"
            )
        max_usage = model.quote(request)
        if not self.is_limited:
            return max_usage
        requested = max_usage.completion_tokens
        async with self._lock:
            available, limit = self._get_available_tokens(model, max_usage.prompt_tokens)
            while available < requested and self._reservations:
                self._released.clear()
                await self._released.wait()
                available, limit = self._get_available_tokens(model, max_usage.prompt_tokens)
            if available < min(requested, MIN_REPLY_TOKENS):
                raise BudgetExceededError(limit)
            reservation = Usage(
                calls=1,
                prompt_tokens=max_usage.prompt_tokens,
                completion_tokens=int(min(available, requested)),
            ).with_cost(model.price, cache_write_tokens=max_usage.prompt_tokens)
            self._reservations[id(reservation)] = reservation
            return reservation

    def settle(self, reservation: Usage, usage: Usage | None) -> None:
        """Release a reservation and charge the call's actual usage, if the call was sent."""
        if usage:
            self._usages.append(usage)
            if len(self._usages) > MAX_UNSUMMED_USAGES:
                self.spent = Usage.total(self._usages)
        if self.is_limited:
            del self._reservations[id(reservation)]
            self._released.set()

    def get_tightest_limit(self, model: Model) -> str:
        """Return the name of the limit that leaves the fewest completion tokens, or "" without limits."""
        return self._get_available_tokens(model, 0)[1]

    def _get_available_tokens(self, model: Model, prompt_tokens: int) -> tuple[float, str]:
        """Return the completion tokens available to one more call, and the limit that determines them."""
        budget, committed = self.budget, [self.spent, *self._reservations.values()]
        available = [(math.inf, "")]
        if budget.calls is not None and sum(usage.calls for usage in committed) >= budget.calls:
            available.append((-math.inf, "max_calls"))
        if budget.tokens is not None:
            tokens = budget.tokens - sum(usage.tokens for usage in committed) - prompt_tokens
            available.append((tokens, "max_tokens"))
        if budget.cost is not None and (price := model.price):
            dollars = budget.cost - sum(usage.cost or 0 for usage in committed)
            microdollars = dollars * 1e6 - prompt_tokens * price.max_input
            tokens_within_cost = (
                microdollars / price.output if price.output else math.copysign(math.inf, microdollars)
            )
            available.append((tokens_within_cost, "max_cost"))
        return min(available)
