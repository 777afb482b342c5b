from pydantic import Field

from antmoot.answers import vote
from antmoot.core.run import Run
from antmoot.core.solution import Solution
from antmoot.reasoning.attempts import attempt
from antmoot.reasoning.prompts import opening
from antmoot.reasoning.weighted_vote import count_ballots, score_ballots
from antmoot.verifiers.option import VerifiedStrategy


class SC(VerifiedStrategy):
    """Self-Consistency: independent solutions, one vote each.

    Wang et al., arXiv 2203.11171.
    """

    samples: int = Field(default=8, ge=1, le=1024)
    """The number of solutions to sample."""
    temperature: float = Field(default=0.7, ge=0, le=2)
    """The sampling temperature of each solution."""

    async def solve(self, run: Run) -> Solution:
        messages = opening(run.question)
        solutions = await run.map(
            lambda _: attempt(run, messages, temperature=self.temperature), range(self.samples)
        )
        if verifier := self.create_verifier(run):
            return count_ballots(run, await score_ballots(run, verifier, solutions)).with_stop_reason("vote")
        return vote(solutions).with_stop_reason("vote")
