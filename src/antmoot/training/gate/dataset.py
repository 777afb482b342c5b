"""The base class and the prices of the datasets of `auto` and `mot`."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from antmoot.core.errors import AntmootError
from antmoot.core.trace import Call
from antmoot.core.usage import CostUnit, Price, Usage
from antmoot.strategies.auto.posterior import BoolArray, IntArray

Prices = Mapping[str, Price | None]
"""Each model's price, by model name."""


class InsufficientDataError(AntmootError):
    """The collected replies are not sufficient to fit a gate."""


@dataclass(frozen=True)
class QuestionArrays:
    """Arrays whose first axis is the question. Indexing selects the same questions from every array."""

    unit: CostUnit
    indexes: IntArray
    """Each question's row index in its table."""

    def __len__(self) -> int:
        return len(self.indexes)

    def __getitem__(self, rows: slice | IntArray | BoolArray) -> Self:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        selection = {name: value[rows] for name, value in values.items() if isinstance(value, np.ndarray)}
        return replace(self, **selection)  # type: ignore[arg-type]


def reprice_call(call: Call, prices: Prices) -> Usage:
    """Return the call's usage at the current `prices`. A replayed call has its original cost."""
    return call.usage.with_cost(prices.get(call.model))
