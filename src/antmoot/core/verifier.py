"""The verifier port: how a strategy scores a solution or a partial reasoning path."""

import math
from dataclasses import dataclass
from typing import Protocol, Self

from antmoot.core.ports import Reply
from antmoot.core.question import Message
from antmoot.core.run import Run
from antmoot.core.solution import Solution

DEFAULT_SCORE = 0.5
"""The neutral value that ranks a candidate for which the verifier returned no score."""
REWARD_IDENTITY_PREFIX = "reward "
"""Begins the identity of a model whose replies are reward scores."""


@dataclass(frozen=True)
class Candidate:
    """A complete solution or a partial reasoning path to be scored."""

    messages: tuple[Message, ...]
    """The prompt that the steps respond to."""
    steps: tuple[str, ...]
    """The reasoning so far. The last step of a complete solution may span several lines."""
    solution: Solution | None = None
    """The parsed solution, or None for a partial path."""
    reply: Reply | None = None
    """The reply that produced the last step, if the caller has it."""

    @classmethod
    def from_solution(
        cls, messages: tuple[Message, ...], solution: Solution, reply: Reply | None = None
    ) -> Self:
        """Build the candidate for a complete solution, with one step per line."""
        return cls(messages, tuple(solution.reasoning.split("\n")), solution, reply or solution.reply)

    @property
    def text(self) -> str:
        """The text to score. A reply that only calls tools has no reasoning, so its answer stands for it."""
        if not self.solution:
            return "\n".join(self.steps)
        answer, calls_tools = self.solution.answer, self.reply and self.reply.tool_calls
        return answer.text if answer and calls_tools else self.solution.reasoning


@dataclass(frozen=True)
class Score:
    """A verifier's estimate that a candidate is correct."""

    value: float
    """The score of the whole candidate, in [0, 1]."""
    step_values: tuple[float, ...] = ()
    """One score per step, if the verifier computes them."""
    raw_weight: float | None = None
    """The vote weight, if the verifier's own scale is not [0, 1]. `value` then only ranks candidates."""

    @classmethod
    def from_logit(cls, logit: float) -> Self:
        return cls((1 + math.tanh(logit / 2)) / 2)

    @property
    def weight(self) -> float:
        """The weight of the candidate in a vote."""
        return self.value if self.raw_weight is None else self.raw_weight


class Verifier(Protocol):
    """A scorer of candidates. Implementations are hashable, and only `score_candidate` calls them."""

    @property
    def name(self) -> str:
        """The label of this verifier's scores in the trace."""

    @property
    def identity(self) -> str:
        """A string that identifies everything that determines the scores. It contains no secret."""

    def prepare(self, run: Run) -> None:
        """Check that the verifier fits the run's models, and request the outputs that it reads."""

    async def score(self, run: Run, candidate: Candidate) -> Score | None:
        """Return the candidate's score, or None if there is none. Model calls go through `run.ask`."""


async def score_candidate(
    run: Run, verifier: Verifier, candidate: Candidate, *, tree_name: str | None = None, node_id: str = ""
) -> Score | None:
    """Score a candidate, with the user's check as a hard constraint.

    The verifier is not called for a solution that has no answer (score 0), or that the check has
    accepted (score 1) or rejected (score 0).

    Args:
        run: The run that pays for the verifier's calls.
        verifier: The verifier to call.
        candidate: The solution or partial path to score.
        tree_name: The tree that contains the candidate. If set, a `rating` note records the score.
        node_id: The candidate's node in that tree.

    Returns:
        The score, or None if the verifier returned none.
    """
    solution = candidate.solution
    score: Score | None
    if solution and (solution.answer is None or solution.verified is not None):
        score = Score(float(solution.is_valid))
    else:
        score = await verifier.score(run, candidate)
    if tree_name is not None:
        rating = score.value if score else None
        run.note("rating", tree=tree_name, id=node_id, expert=verifier.name, rating=rating)
    return score


def get_score_value(score: Score | None) -> float:
    """Return the value by which to rank a score: `DEFAULT_SCORE` if there is no score."""
    return score.value if score else DEFAULT_SCORE
