"""A vote in which a verifier's score is each solution's weight."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from antmoot.answers import tally, vote
from antmoot.answers.voting import get_field_voter
from antmoot.core.run import Run
from antmoot.core.solution import Solution
from antmoot.core.verifier import DEFAULT_SCORE, Candidate, Score, Verifier, score_candidate
from antmoot.reasoning.prompts import opening
from antmoot.reasoning.selection import describe_stance


@dataclass(frozen=True)
class Ballot:
    """One solution's vote."""

    voter: str
    solution: Solution
    score: Score
    multiplier: float = 1.0
    """The strategy's own factor, such as a gate score."""


@dataclass(eq=False)
class CachingVerifier:
    """Scores each distinct text once, where a search and a vote both need the score."""

    verifier: Verifier
    _scores: dict[tuple[str, bool], Score | None] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.verifier.name

    @property
    def identity(self) -> str:
        return self.verifier.identity

    def prepare(self, run: Run) -> None:
        self.verifier.prepare(run)

    async def score(self, run: Run, candidate: Candidate) -> Score | None:
        if (key := (candidate.text, candidate.solution is None)) not in self._scores:
            self._scores[key] = await self.verifier.score(run, candidate)
        return self._scores[key]


async def score_ballot(
    run: Run, verifier: Verifier, solution: Solution, voter: str = "sample", multiplier: float = 1.0
) -> Ballot:
    """Return the ballot of a solution. A solution that the verifier cannot score gets `DEFAULT_SCORE`."""
    score = await score_candidate(run, verifier, Candidate.from_solution(opening(run.question), solution))
    return Ballot(voter, solution, score or Score(DEFAULT_SCORE), multiplier)


async def score_ballots(
    run: Run,
    verifier: Verifier,
    solutions: Iterable[Solution],
    voter: str = "sample",
    multiplier: float = 1.0,
) -> list[Ballot]:
    """Score solutions concurrently."""
    return await run.map(lambda solution: score_ballot(run, verifier, solution, voter, multiplier), solutions)


def compute_margin(ballots: Sequence[Ballot]) -> float:
    """Return the leading answer's total score minus the second answer's.

    Scores outside [0, 1] have no known scale, so with them the margin is 0 and no search stops early.
    """
    if any(ballot.score.raw_weight is not None for ballot in ballots):
        return 0.0
    valid = [ballot for ballot in ballots if ballot.solution.is_valid]
    groups = tally(
        [ballot.solution for ballot in valid], [ballot.multiplier * ballot.score.value for ballot in valid]
    )
    first, second, *_ = [*(group.weight for group in groups), 0.0, 0.0]
    return first - second


def count_ballots(run: Run, ballots: Sequence[Ballot], alpha: float = 1.0) -> Solution:
    """Return the winner of the weighted vote, and record the ballots. `alpha` is the scores' exponent."""
    max_weight = max((ballot.score.weight for ballot in ballots), default=0) or 1.0
    weights = [ballot.multiplier * (ballot.score.weight / max_weight) ** alpha for ballot in ballots]
    total = sum(weights)
    shares = [weight / total if total else 1 / len(weights) for weight in weights]
    run.note(
        "vote",
        ballots=[
            describe_stance(ballot.voter, ballot.solution) | {"weight": share, "score": ballot.score.value}
            for ballot, share in zip(ballots, shares, strict=True)
        ],
    )
    return vote_with_shares([ballot.solution for ballot in ballots], shares)


def vote_with_shares(solutions: Sequence[Solution], weights: Sequence[float]) -> Solution:
    """Return `vote`'s winner, with each valid answer's share of the weight as its `votes`."""
    total = sum(weights) or 1.0
    groups = (group for group in tally(solutions, weights) if group.solutions[0].is_valid)
    winner = vote(solutions, weights)
    if get_field_voter(solutions):  # The winner is merged by field, so it need not be in any group.
        return winner
    return replace(
        winner, votes=[(group.answer.text_with_unit, min(1.0, group.weight / total)) for group in groups]
    )
