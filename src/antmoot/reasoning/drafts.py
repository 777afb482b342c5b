"""A draft solution that keeps an answer available while a strategy prepares."""

from collections.abc import Awaitable, Callable

from antmoot.core.errors import BudgetExceededError, ModelError
from antmoot.core.run import Run
from antmoot.reasoning.attempts import attempt


async def prepare_with_draft[T](run: Run, prepare: Callable[[], Awaitable[T]]) -> T:
    """Return the result of `prepare`, which makes calls that yield no answer.

    Under a timeout, one plain attempt runs concurrently. It joins `run.candidates`, so it is the answer if
    the timeout expires before the strategy has one.
    """
    if run.budget.seconds is None:
        return await prepare()
    outcomes: list[T | ModelError | BudgetExceededError] = []

    async def run_preparation() -> None:
        try:
            outcomes.append(await prepare())
        except (ModelError, BudgetExceededError) as error:  # `Run.map` would drop the branch.
            outcomes.append(error)

    async def run_draft() -> None:
        await attempt(run)

    await run.map(lambda branch: branch(), [run_draft, run_preparation])
    if isinstance(outcome := outcomes[0], ModelError | BudgetExceededError):
        raise outcome
    return outcome
