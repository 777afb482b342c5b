"""A user's scoring function as a verifier."""

import math
import reprlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import SupportsFloat

from antmoot.core.errors import CheckError
from antmoot.core.run import Run, call_user_function
from antmoot.core.verifier import Candidate, Score
from antmoot.reasoning.prompts import format_question

ScoreFunction = Callable[[str, str], float | Awaitable[float]]
"""Maps a question and the text of a solution or partial path to a score. Higher is better."""
MARGIN = 0.001
"""The part of [0, 1], at each end, to which results outside that range are mapped."""


@dataclass(frozen=True)
class FunctionVerifier:
    """Calls `function(question, text)`.

    A result in [0, 1] is a probability. Other results are mapped monotonically to the ends of that range,
    so they rank and weight candidates, but never count as certainty.
    """

    function: ScoreFunction
    name = "function"

    @property
    def identity(self) -> str:
        return _describe_function(self.function)

    def prepare(self, run: Run) -> None:
        pass

    async def score(self, run: Run, candidate: Candidate) -> Score:
        question = "\n\n".join([*run.question.context, format_question(run.question)])
        result = await call_user_function("verifier", self.function, question, candidate.text)
        try:
            value = float(result) if isinstance(result, SupportsFloat) else math.nan
        except TypeError, ValueError, RuntimeError:  # An array or tensor with several elements.
            value = math.nan
        if not math.isfinite(value):
            raise CheckError(f"verifier must return a finite number, but returned {reprlib.repr(result)}")
        if value > 1:
            return Score(1 - MARGIN / value, raw_weight=value)
        if value < 0:  # Such as a log-probability.
            return Score(MARGIN / (1 - value), raw_weight=MARGIN * math.exp(max(value, -700)))
        return Score(min(max(value, MARGIN), 1 - MARGIN))


def _describe_function(function: Callable[..., object]) -> str:
    """Return `module:name`, with what tells partial applications and lambdas apart."""
    if isinstance(function, partial):
        return f"{_describe_function(function.func)}{reprlib.repr((function.args, function.keywords))}"
    named = function if hasattr(function, "__qualname__") else type(function)
    line = f":{function.__code__.co_firstlineno}" if named.__name__ == "<lambda>" else ""
    return f"{named.__module__}:{named.__qualname__}{line}"
