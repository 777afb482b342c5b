from itertools import count
from math import comb
from typing import Literal

from pydantic import Field

from antmoot.answers import unanimous, vote
from antmoot.core.run import Run
from antmoot.core.solution import Solution
from antmoot.reasoning.attempts import attempt
from antmoot.reasoning.selection import count_top_votes, find_verified, sample_until
from antmoot.reasoning.weighted_vote import count_ballots, score_ballots
from antmoot.verifiers.option import VerifiedStrategy


class Adaptive(VerifiedStrategy):
    """Adaptive voting: Self-Consistency that stops once the votes agree well enough.

    The beta rule is Aggarwal et al.'s, arXiv 2305.11860, and the window Li et al.'s, arXiv 2401.10480.
    """

    rule: Literal["beta", "window", "lead"] = "beta"
    """The stopping rule. beta stops when the leading answer is probably the true majority, window when
    a batch of samples is unanimous, and lead when the leading answer is `lead` votes ahead."""
    samples: int = Field(default=8, ge=1, le=1024)
    """The maximum number of solutions to sample."""
    threshold: float = Field(default=0.95, gt=0.5, lt=1)
    """The posterior probability at which the beta rule stops."""
    window: int = Field(default=4, ge=1)
    """The number of samples in each batch of the window rule."""
    lead: int = Field(default=2, ge=1)
    """The vote margin over the second answer at which the lead rule stops."""
    temperature: float = Field(default=0.7, ge=0, le=2)
    """The sampling temperature of each solution."""

    async def solve(self, run: Run) -> Solution:
        solutions = await sample_until(
            run,
            lambda _: attempt(run, temperature=self.temperature),
            self.samples,
            self._count_required_samples,
        )
        if verified := find_verified(solutions):
            return verified
        stop_reason = "vote" if self._count_required_samples(solutions) else "agreed"
        if verifier := self.create_verifier(run):
            return count_ballots(run, await score_ballots(run, verifier, solutions)).with_stop_reason(
                stop_reason
            )
        if stop_reason == "agreed" and self.rule == "window":
            solutions = solutions[-self.window :]
        return vote(solutions).with_stop_reason(stop_reason)

    def _count_required_samples(self, solutions: list[Solution]) -> int:
        """Return the minimum number of further samples after which the rule could stop."""
        if self.rule == "window":
            window_offset = len(solutions) % self.window
            if not window_offset and unanimous(solutions[-self.window :]):
                return 0
            return self.window - window_offset
        top_votes, second_votes = count_top_votes(solutions)
        if self.rule == "lead":
            return max(0, self.lead - (top_votes - second_votes))
        return next(
            extra
            for extra in count()
            if _compute_majority_probability(top_votes + extra, second_votes) >= self.threshold
        )


def _compute_majority_probability(top_votes: int, second_votes: int) -> float:
    """Return P(p > 1/2) for p ~ Beta(top_votes + 1, second_votes + 1), computed as a binomial tail."""
    trial_count = top_votes + second_votes + 1
    return 1 - sum(comb(trial_count, successes) for successes in range(second_votes + 1)) / (1 << trial_count)
