"""Next-token distributions and sampling. After two passes over the logits, only likely tokens are used."""

import math
from bisect import bisect_left
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import accumulate
from random import Random

import numpy as np
from numpy.typing import NDArray

from antmoot.core.errors import FatalError

MIN_RELATIVE_LOGIT = -12
"""Tokens whose logit is this far below the maximum are treated as having probability 0."""


@dataclass(frozen=True)
class SamplingParameters:
    """Sampling settings. The defaults are those that most open reasoning models recommend."""

    temperature: float = 0.6
    top_p: float = 0.95
    top_k: int = 40


class TokenDistribution:
    """The softmax of one row of logits. It retains the `top_k` likeliest tokens, and not the row."""

    def __init__(self, logits: NDArray[np.float32], top_k: int) -> None:
        max_logit = float(logits.max())
        if not math.isfinite(max_logit):
            raise FatalError(f"the model's weights are corrupt: its maximum logit is {max_logit}")
        tokens = (logits >= max_logit + MIN_RELATIVE_LOGIT).nonzero()[0]
        relative_logits = logits[tokens] - max_logit
        weights = np.exp(relative_logits)
        total_weight = float(weights.sum())
        self.log_normalizer = max_logit + math.log(total_weight)
        """A token's logit minus this is its log probability."""
        self.entropy = math.log(total_weight) - float((weights * relative_logits).sum()) / total_weight
        """In nats."""
        if len(tokens) > top_k:
            tokens = np.sort(tokens[relative_logits.argpartition(-top_k)[-top_k:]])
        tokens = tokens[(-logits[tokens]).argsort(kind="stable")]
        self.tokens: list[int] = tokens.tolist()
        """In order of decreasing probability."""
        self._logits: list[float] = logits[tokens].tolist()

    def sample_token(self, parameters: SamplingParameters, random: Random) -> tuple[int, float]:
        """Apply temperature and then top-p, and draw a token. Return it with its original log probability."""
        index = 0
        if temperature := parameters.temperature:
            max_logit = self._logits[0]
            cumulative = list(
                accumulate(math.exp((logit - max_logit) / temperature) for logit in self._logits)
            )
            nucleus_weight = cumulative[bisect_left(cumulative, parameters.top_p * cumulative[-1])]
            # One draw per token, so that a rounding difference in the logits does not shift later draws.
            index = bisect_left(cumulative, random.random() * nucleus_weight)
        return self.tokens[index], self._logits[index] - self.log_normalizer


@dataclass(frozen=True, slots=True)
class Prediction:
    """The model's output after one prefix. Any request that reaches that prefix can sample from it."""

    distribution: TokenDistribution
    constraint_key: Hashable
    """Identifies the grammar state that masked the logits. None if there was no grammar."""
    hidden_state: NDArray[np.float32] | None
