"""Self-play: XoT's searches supply the training samples for its network, and evaluate it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, ClassVar

from pydantic import TypeAdapter
from rich.console import Console
from rich.progress import track

from antmoot.answers import recognise
from antmoot.answers.game24 import find_puzzle
from antmoot.backends.factory import open_embedder
from antmoot.batch.options import RunOptions, create_engine
from antmoot.batch.results import load_results
from antmoot.core.usage import Usage
from antmoot.evaluation.grading import grade_answer
from antmoot.strategies.xot import GAME_SIMULATIONS, Episode, XoT
from antmoot.strategies.xot.game24_environment import (
    ACTION_COUNT,
    MAX_EXHAUSTIVE_NUMBERS,
    Game24Action,
    Game24Environment,
    Game24State,
    encode_state,
)
from antmoot.strategies.xot.mcts import PUCT, MctsNode
from antmoot.strategies.xot.network import TaskType, load_network
from antmoot.strategies.xot.reasoning_environment import REASONING_ACTIONS, encode_steps
from antmoot.tables import Table
from antmoot.training.runs import load_grades, run_graded

if TYPE_CHECKING:
    from antmoot.core.ports import Vectors

Game24Node = MctsNode[Game24State, Game24Action]


@dataclass(frozen=True)
class TrainingSample:
    """One state's features, with its policy and value targets."""

    features: Vectors
    visit_counts: Mapping[int, int]
    """The visit count of each legal action, keyed by action index."""
    reward: float


@dataclass
class Game24SelfPlay:
    """Self-play on the Game of 24. The simulator is exact, so no model is called."""

    task_type: ClassVar[TaskType] = "the Game of 24"
    action_count: ClassVar[int] = ACTION_COUNT
    options: RunOptions
    usage: Usage = field(default_factory=Usage)

    async def collect_samples(self, table: Table, xot: XoT, directory: Path) -> list[TrainingSample]:
        """Return a sample for every state in the search trees whose outcome was determined."""
        searches = await self._search_puzzles(table, xot, directory)
        return [sample for environment, path in searches for sample in _extract_samples(environment, path[0])]

    async def grade_rows(self, table: Table, xot: XoT, directory: Path) -> list[bool]:
        """Return whether the first search solves each puzzle."""
        return [path[-1].state.is_solved for _, path in await self._search_puzzles(table, xot, directory)]

    async def _search_puzzles(
        self, table: Table, xot: XoT, directory: Path
    ) -> list[tuple[Game24Environment, list[Game24Node]]]:
        network = load_network(xot.network, self.task_type)
        simulations = xot.simulations or GAME_SIMULATIONS
        console = Console(stderr=True)
        is_hidden = not (self.options.progress and console.is_terminal)
        searches = []
        for row in track(
            table, directory.name, len(table), console=console, transient=True, disable=is_hidden
        ):
            if puzzle := find_puzzle(recognise(row.question)):
                environment = Game24Environment(Random(f"{self.options.seed} {row.index}"), network)
                search = PUCT(environment, xot.exploration)
                path = [await search.create_node(Game24State.from_puzzle(puzzle))]
                await search.extend_path(path, simulations, simulations)
                searches.append((environment, path))
        return searches


def _extract_samples(environment: Game24Environment, node: Game24Node) -> Iterator[TrainingSample]:
    """Yield a sample for each state of the subtree that has a known solution, or no untried action."""
    if len(node.state.numbers) > MAX_EXHAUSTIVE_NUMBERS:
        is_solvable = _has_solution(node)
        if is_solvable or len(node.children) == len(node.priors):
            yield TrainingSample(
                encode_state(node.state), node.get_visit_counts(environment), float(is_solvable)
            )
        for child in node.children.values():
            yield from _extract_samples(environment, child)


def _has_solution(node: Game24Node) -> bool:
    if len(node.state.numbers) <= MAX_EXHAUSTIVE_NUMBERS:
        return node.value == 1
    return any(map(_has_solution, node.children.values()))


@dataclass
class QuestionSelfPlay:
    """Self-play on general questions, where the model performs the actions."""

    task_type: ClassVar[TaskType] = "general questions"
    action_count: ClassVar[int] = len(REASONING_ACTIONS)
    options: RunOptions
    usage: Usage = field(default_factory=Usage)

    async def collect_samples(self, table: Table, xot: XoT, directory: Path) -> list[TrainingSample]:
        """Return a sample for each state on each path. Its reward is 1 if the path's answer is correct."""
        await self._run_strategy(table, xot, directory)
        samples, episode_list = [], TypeAdapter(list[Episode])
        async with open_embedder(create_engine(self.options).config.embeddings) as embedder:
            for row, stored in zip(table, load_results(directory), strict=True):
                for episode in episode_list.validate_python(stored.result.details.get("episodes", [])):
                    reward = float((await grade_answer(row, episode.answer)).correct)
                    for state in episode.states:
                        features = await encode_steps(embedder, stored.result.question, state.steps)
                        samples.append(TrainingSample(features, state.visits, reward))
        return samples

    async def grade_rows(self, table: Table, xot: XoT, directory: Path) -> list[bool]:
        """Return whether `xot` answers each row correctly."""
        await self._run_strategy(table, xot, directory)
        return load_grades(directory)

    async def _run_strategy(self, table: Table, xot: XoT, directory: Path) -> None:
        options = replace(self.options, out=directory, total=self.options.total.subtract_runs([self.usage]))
        self.usage += await run_graded(options, table, xot)
