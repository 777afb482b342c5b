from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, Field, JsonValue

from antmoot.answers.game24 import Puzzle, find_puzzle
from antmoot.core.run import Run
from antmoot.core.solution import Solution
from antmoot.core.strategy import Strategy
from antmoot.reasoning.attempts import attempt, count_calls_within_budget
from antmoot.reasoning.drafts import prepare_with_draft
from antmoot.reasoning.prompts import join_paragraphs, opening
from antmoot.reasoning.selection import NUMBER_LABELS, choose_text, find_verified, score_solution
from antmoot.strategies.xot.game24_environment import Game24Environment, Game24State
from antmoot.strategies.xot.mcts import PUCT, Environment, MctsNode
from antmoot.strategies.xot.network import load_network
from antmoot.strategies.xot.reasoning_environment import ReasoningEnvironment, format_steps
from antmoot.verifiers.judge import JudgeVerifier

GAME_SIMULATIONS = 200
ACCEPTANCE_THRESHOLD = 0.5
FIND_ERROR_INSTRUCTION = "These steps led to a wrong answer. Which went wrong first?"


class EpisodeState(BaseModel):
    """One state on a searched path."""

    steps: list[str]
    visits: dict[int, int]
    """The visit count of each available action, keyed by action index."""


class Episode(BaseModel):
    """A searched path and its answer, stored in `details["episodes"]` as training data for the network."""

    states: list[EpisodeState]
    answer: str | None


@dataclass(frozen=True)
class _SearchProblem[StateT, ActionT]:
    """The parts of the search that depend on the task type."""

    environment: Environment[StateT, ActionT]
    initial_state: StateT
    answer_instruction: str
    """The instruction that asks the model to turn a path into an answer."""
    score_answer: Callable[[StateT, Solution], Awaitable[float]]
    """Scores a final state and its solution if the user has no check."""
    simulations: int
    revision_simulations: int
    calls_per_simulation: int
    """If 0, simulations are free and run before every action. Otherwise they run once per path."""


class XoT(Strategy):
    """Everything of Thoughts: a tree search finds the thoughts, and the model answers from them.

    Ding et al., arXiv 2311.04254. It needs a simulator, so on all but the Game of 24 this is "XoT-style".
    """

    simulations: int | None = Field(default=None, ge=1, le=100_000)
    """The number of MCTS simulations. The default is 200 per action in the Game of 24, and otherwise
    10 in total, at two calls each."""
    revision_simulations: int | None = Field(default=None, ge=1, le=100_000)
    """The number of simulations in each revision. The default is 500 in the Game of 24, and otherwise 2."""
    revisions: int = Field(default=3, ge=0, le=100)
    """The maximum number of times that the search backtracks after a rejected answer."""
    exploration: float = Field(default=1.0, ge=0)
    """The weight of the prior in the search (c)."""
    depth: int = Field(default=3, ge=1, le=len(NUMBER_LABELS))
    """The maximum number of reasoning steps in a path, except in the Game of 24."""
    network: Path | None = None
    """The output directory of `antmoot train xot`. Without it, the prior is uniform."""

    async def load_resources(self, run: Run) -> None:
        load_network(self.network)

    async def solve(self, run: Run) -> Solution:
        if puzzle := find_puzzle(run.question):
            return await self._solve_puzzle(run, puzzle)
        evaluator = "a trained network" if self.network else "the model"
        run.details["form"] = f"XoT-style: a menu of reasoning moves, rated by {evaluator}"
        verifier = JudgeVerifier()
        problem = _SearchProblem(
            ReasoningEnvironment(run, self.depth, verifier, load_network(self.network, "general questions")),
            initial_state=(),
            answer_instruction="Use these steps to write the whole solution.",
            score_answer=lambda _, solution: score_solution(run, verifier, solution),
            simulations=10,
            revision_simulations=2,
            calls_per_simulation=1 if self.network else 2,
        )
        return await prepare_with_draft(run, lambda: self._search_and_revise(run, problem))

    async def _solve_puzzle(self, run: Run, puzzle: Puzzle) -> Solution:
        async def score_final_state(state: Game24State, _: Solution) -> float:
            return float(state.is_solved)

        evaluator = "its trained network" if self.network else "rollouts in place of its network"
        run.details["form"] = f"XoT on an exact simulator, with {evaluator}"
        problem = _SearchProblem(
            Game24Environment(run.random(), load_network(self.network, "the Game of 24")),
            initial_state=Game24State.from_puzzle(puzzle),
            answer_instruction="Give the expression of the last step as the answer.",
            score_answer=score_final_state,
            simulations=GAME_SIMULATIONS,
            revision_simulations=500,
            calls_per_simulation=0,
        )
        return await self._search_and_revise(run, problem)

    async def _search_and_revise[StateT, ActionT](
        self, run: Run, problem: _SearchProblem[StateT, ActionT]
    ) -> Solution:
        search = PUCT(problem.environment, self.exploration)
        path = [await search.create_node(problem.initial_state)]
        simulations = self.simulations or problem.simulations
        rejected_solutions: list[Solution] = []
        episodes = run.details["episodes"] = list[JsonValue]()
        while True:
            retained_step_count = len(path) - 1
            if call_count := problem.calls_per_simulation:
                simulations = count_calls_within_budget(run, call_count * simulations) // call_count
            await search.extend_path(path, simulations, 0 if call_count else simulations)

            steps = problem.environment.get_steps(path[-1].state)
            run.note("line", steps=list(steps))
            run.details["revisions"] = len(rejected_solutions)
            guidance = join_paragraphs(format_steps(steps), problem.answer_instruction) if steps else ""
            solution = await attempt(run, opening(run.question, after=guidance))
            episodes.append(_build_episode(problem.environment, path, solution).model_dump(mode="json"))
            if verified := find_verified([solution]):
                return verified
            score = await problem.score_answer(path[-1].state, solution) if solution.is_valid else 0.0
            solution = solution.with_confidence(score)
            if score >= ACCEPTANCE_THRESHOLD:
                return solution.with_stop_reason("accepted")
            rejected_solutions.append(solution)
            if len(rejected_solutions) > self.revisions or not steps:
                best = max(
                    rejected_solutions, key=lambda candidate: (candidate.is_valid, candidate.confidence)
                )
                return best.with_stop_reason("revisions")

            # If a revision was rejected too, the error is among the steps that it retained.
            suspect_steps = steps[:retained_step_count] if retained_step_count else steps
            error_index, _ = await choose_text(run, "Step", suspect_steps, FIND_ERROR_INSTRUCTION)
            path[error_index].prune_child(path[error_index + 1])
            del path[error_index + 1 :]
            simulations = self.revision_simulations or problem.revision_simulations


def _build_episode[StateT, ActionT](
    environment: Environment[StateT, ActionT], path: list[MctsNode[StateT, ActionT]], solution: Solution
) -> Episode:
    states = [
        EpisodeState(steps=list(environment.get_steps(node.state)), visits=node.get_visit_counts(environment))
        for node in path
    ]
    return Episode(states=states, answer=solution.answer.text if solution.answer else None)
