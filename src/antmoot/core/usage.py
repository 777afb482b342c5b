"""Token counts and their cost."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import BaseModel

CostUnit = Literal["dollars", "tokens"]


class Usage(BaseModel, frozen=True):
    """The calls, tokens and dollars that some work consumed. Usages add with `+`."""

    calls: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    """The part of `prompt_tokens` that was served from a prefix cache."""
    completion_tokens: int = 0
    cost: float | None = None
    """Dollars, or None where a price is unknown."""
    estimated: bool = False
    """Whether some of the tokens are estimated, because the server did not report them."""

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    @property
    def computed_tokens(self) -> int:
        """The tokens that were not served from a prefix cache."""
        return self.tokens - self.cached_tokens

    def __add__(self, other: Self) -> Usage:
        return Usage.total((self, other))

    @staticmethod
    def total(usages: Iterable[Usage]) -> Usage:
        """Return the sum of `usages`. Its cost is None unless every usage with calls has one."""
        calls = prompt_tokens = cached_tokens = completion_tokens = 0
        cost: float | None = 0.0
        estimated = False
        for usage in usages:
            calls += usage.calls
            prompt_tokens += usage.prompt_tokens
            cached_tokens += usage.cached_tokens
            completion_tokens += usage.completion_tokens
            estimated |= usage.estimated
            if usage.calls:
                cost = None if cost is None or usage.cost is None else cost + usage.cost
        return Usage(
            calls=calls,
            prompt_tokens=prompt_tokens,
            cached_tokens=cached_tokens,
            completion_tokens=completion_tokens,
            cost=cost if calls else None,
            estimated=estimated,
        )

    def with_cost(self, price: Price | None, cache_write_tokens: int = 0) -> Self:
        """Return this usage with its cost at `price`, or unchanged if `price` is None.

        Args:
            price: The model's token prices.
            cache_write_tokens: The part of `prompt_tokens` that was written to a prefix cache.
        """
        if price is None:
            return self
        cached_price = price.input if price.cached is None else price.cached
        microdollars = (
            (self.prompt_tokens - self.cached_tokens) * price.input
            + cache_write_tokens * (price.max_input - price.input)
            + self.cached_tokens * cached_price
            + self.completion_tokens * price.output
        )
        return self.model_copy(update={"cost": microdollars / 1e6})


@dataclass(frozen=True)
class Price:
    """Prices in dollars per million tokens."""

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None
    """The price of a prompt token that is written to a prefix cache, if it exceeds `input`."""

    @property
    def max_input(self) -> float:
        """The highest price of a prompt token."""
        return max(self.input, self.cache_write or 0)


def choose_cost_unit(usages: Iterable[Usage]) -> CostUnit:
    """Return "dollars" if every usage with calls has a cost and not all are free, and otherwise "tokens"."""
    costs = [usage.cost for usage in usages if usage.calls]
    return "dollars" if any(costs) and None not in costs else "tokens"
