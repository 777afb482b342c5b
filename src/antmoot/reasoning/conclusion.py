"""Running a strategy to its end, and building the result from its solution."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import replace

from antmoot.answers import get_output_type, tally, vote
from antmoot.core.errors import BudgetExceededError, ModelError
from antmoot.core.result import Result, Vote
from antmoot.core.run import Run
from antmoot.core.solution import Solution
from antmoot.core.strategy import Strategy
from antmoot.core.trace import parse_path
from antmoot.reasoning.execution import create_execution_key
from antmoot.reasoning.paraphrases import merge_paraphrases


async def run_strategy(strategy: Strategy, run: Run) -> tuple[Solution, ModelError | None]:
    """Return the strategy's solution, or after an interruption the best so far, and any model failure."""
    deadline = asyncio.timeout(run.budget.seconds)
    try:
        async with deadline:
            if _needs_execution_key(strategy, run):
                run.key = await create_execution_key(run)
            solution = await strategy.solve(run)
            if solution.answer and solution.verified is None:
                solution = replace(solution, verified=await run.verify(solution.answer.text))
            if (
                solution.is_valid
                and not (run.check or run.key)
                and get_output_type(run.question).has_paraphrases
            ):
                run.best_so_far = solution
                solution = await merge_paraphrases(run, solution, _sort_by_launch(run.candidates))
    except BudgetExceededError as error:
        return _get_best_so_far(run).with_stop_reason(error.limit), None
    except ModelError as failure:
        return _get_best_so_far(run).with_stop_reason("error"), failure
    except TimeoutError:
        if not deadline.expired():
            raise
        return _get_best_so_far(run).with_stop_reason("timeout"), None
    if not solution.is_valid:
        solution = _choose_fallback(solution, run.candidates)
    return solution.with_stop_reason(run.exceeded_limit or solution.stop), None


def _needs_execution_key(strategy: Strategy, run: Run) -> bool:
    is_single_attempt = strategy.name == "cot" or 1 in (
        dict(strategy).get("samples"),
        dict(strategy).get("attempts"),
    )
    return get_output_type(run.question).is_executable and not (run.check or run.key or is_single_attempt)


def _sort_by_launch(candidates: Iterable[Solution]) -> list[Solution]:
    return sorted(candidates, key=lambda candidate: parse_path(candidate.call))


def _get_best_so_far(run: Run) -> Solution:
    best = run.best_so_far
    return best if best and (best.is_valid or best.withheld) else _vote_in_launch_order(run.candidates)


def _vote_in_launch_order(candidates: Iterable[Solution]) -> Solution:
    return vote(_sort_by_launch(candidates))


def _choose_fallback(chosen: Solution, candidates: Iterable[Solution]) -> Solution:
    """Vote among all candidates, because the strategy's own solution is unreadable or fails the check."""
    best = _vote_in_launch_order([chosen, *candidates])
    if best.is_valid:
        return best.with_stop_reason("fallback")
    return best.with_stop_reason("check_failed" if best.answer else "no_answer")


def build_result(strategy: Strategy, run: Run, solution: Solution, failure: ModelError | None) -> Result:
    answer = solution.answer if solution.is_valid else None
    returned = None if solution.withheld else answer
    output_type = get_output_type(run.question)
    return Result(
        answer=returned.text if returned else None,
        value=output_type.get_value(returned) if returned else None,
        unit=returned.unit if returned else None,
        field_confidence=output_type.compute_field_confidence(answer, run.candidates) if answer else {},
        votes=_count_votes(solution, run.candidates) if answer else [],
        reasoning=solution.reasoning,
        confidence=solution.confidence if answer else None,
        verified=solution.verified,
        stop=solution.stop,
        error=str(failure) if failure else None,
        warnings=sorted(run.warnings),
        usage=run.trace.usage,
        seconds=run.seconds,
        question=run.question,
        strategy=strategy.name,
        options=strategy.model_dump(mode="json", exclude_defaults=True)
        | strategy.model_dump(mode="json", include=strategy.get_explicit_defaults()),
        models=list(run.pool),
        seed=run.seed,
        details=run.details,
        trace=run.trace.sort_by_path(),
    )


def _count_votes(chosen: Solution, candidates: Sequence[Solution]) -> list[Vote]:
    """Return the share of the attempts that gave each valid answer, beginning with the chosen answer."""
    if chosen.votes:
        return [Vote(answer=text, share=share) for text, share in chosen.votes]
    assert chosen.answer
    attempts = _sort_by_launch(candidates) or [chosen]
    # The chosen solution has no weight: it only identifies its group.
    marker = replace(chosen)
    groups = tally([*(attempt for attempt in attempts if attempt.is_valid), marker])
    chosen_vote, other_votes = [], []
    for group in groups:
        if any(solution is marker for solution in group.solutions):
            chosen_vote.append(
                Vote(answer=chosen.answer.text_with_unit, share=(len(group.solutions) - 1) / len(attempts))
            )
        else:
            other_votes.append(
                Vote(answer=group.answer.text_with_unit, share=len(group.solutions) / len(attempts))
            )
    return chosen_vote + other_votes
