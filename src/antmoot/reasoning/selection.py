"""Scoring solutions, choosing among them, and sampling until a stopping rule is met."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from math import fsum

from antmoot.answers import tally, unanimous, vote
from antmoot.answers.voting import get_field_voter
from antmoot.core.ports import Reply
from antmoot.core.run import Run
from antmoot.core.solution import Solution
from antmoot.core.verifier import Candidate, Verifier, get_score_value, score_candidate
from antmoot.reasoning.labels import poll_labels
from antmoot.reasoning.prompts import append_text, format_numbered, join_paragraphs, opening

NUMBER_LABELS = tuple("123456789")
"""The numbers that are a single token for every model."""


async def score_solution(
    run: Run, verifier: Verifier, solution: Solution, reply: Reply | None = None
) -> float:
    """Return the score in [0, 1] of a solution to the run's question. `reply` is the one that produced it."""
    candidate = Candidate.from_solution(opening(run.question), solution, reply)
    return get_score_value(await score_candidate(run, verifier, candidate))


async def choose_text(
    run: Run,
    noun: str,
    texts: Sequence[str],
    instruction: str,
    ballot_count: int = 1,
    temperature: float = 0.0,
) -> tuple[int, list[float]]:
    """Ask the model to choose among `texts`, which the prompt numbers as "`noun` 1", "`noun` 2" and so on.

    Returns:
        The index of the first text with the largest share of the ballots, and the share of each text.
    """
    if len(texts) == 1:
        return 0, [1.0]
    labels = NUMBER_LABELS[: len(texts)]
    task = join_paragraphs(
        format_numbered(noun, texts[: len(labels)]), f"{instruction} Reply with its number only."
    )
    messages = append_text(opening(run.question), task)
    shares_by_label = await poll_labels(run, messages, labels, ballot_count, temperature, purpose="vote")
    shares = [shares_by_label.get(label, 0.0) for label in labels]
    run.note("poll", among=noun.lower(), shares=shares)
    return shares.index(max(shares)), shares


async def choose_solution(
    run: Run, solutions: Sequence[Solution], ballot_count: int = 1, temperature: float = 0.0
) -> Solution:
    """Return the solution that the model chooses. No call is made if it could not change the answer."""
    candidates = list({solution.reasoning: solution for solution in solutions if solution.is_valid}.values())
    if not candidates or unanimous(candidates) or any(candidate.verified for candidate in candidates):
        return vote(solutions)
    texts = [candidate.reasoning for candidate in candidates]
    best_index, shares = await choose_text(
        run, "Solution", texts, "Which solution is best?", ballot_count, temperature
    )
    if not any(shares):
        return vote(solutions)
    best = candidates[best_index]
    agreeing_shares = (
        share for candidate, share in zip(candidates, shares, strict=False) if unanimous([candidate, best])
    )
    return best.with_confidence(min(1.0, fsum(agreeing_shares)))


async def sample_until(
    run: Run,
    sample: Callable[[int], Awaitable[Solution]],
    max_count: int,
    count_required: Callable[[list[Solution]], int],
) -> list[Solution]:
    """Sample as a sequential loop would, but run concurrently the samples that are certain to be needed.

    `count_required` returns the minimum number of further solutions before the rule can stop, and 0 to
    stop. A solution that passes the user's check also stops sampling, so with a check it is sequential.
    """
    return await run.map(
        sample,
        range(max_count),
        until=lambda solutions: bool(find_verified(solutions)) or not count_required(solutions),
        wave=lambda solutions: 1 if run.check else count_required(solutions),
    )


def count_top_votes(solutions: Iterable[Solution]) -> tuple[int, int]:
    """Return the vote counts of the two most frequent valid answers, or of the least certain field."""
    valid_solutions = [solution for solution in solutions if solution.is_valid]
    if voter := get_field_voter(valid_solutions):
        return voter.count_top_votes(valid_solutions)
    groups = tally(valid_solutions)
    first, second, *_ = sorted([0, 0, *(len(group.solutions) for group in groups)], reverse=True)
    return first, second


def find_verified(solutions: Iterable[Solution]) -> Solution | None:
    """Return the first solution that the user's check accepted, with the stop reason "verified"."""
    return next((solution.with_stop_reason("verified") for solution in solutions if solution.verified), None)


def describe_stance(expert: str, solution: Solution) -> dict[str, object]:
    """Return a debater's current answer in the form that trace notes store."""
    text, key = (solution.answer.text, solution.answer.key) if solution.answer else (None, None)
    return {"expert": expert, "answer": text, "key": key, "call": solution.call}
