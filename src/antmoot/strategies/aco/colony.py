"""Ants that walk one shared tree, which is expanded as they reach its nodes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from antmoot.core.verifier import DEFAULT_SCORE, Verifier
from antmoot.reasoning.tree import Thought, ThoughtTree
from antmoot.strategies.aco.pheromone import PheromoneTable, ThoughtPath

Walk = tuple[Verifier, ThoughtPath]
"""An ant and the path that it sampled."""


@dataclass
class Colony:
    """The ants of one search. An ant is the verifier that supplies its heuristic."""

    tree: ThoughtTree
    ants: Sequence[Verifier]
    pheromone: PheromoneTable
    alpha: float
    beta: float

    def __post_init__(self) -> None:
        self._scores: dict[tuple[Verifier, Thought], float] = {}

    async def sample_walks(self) -> list[Walk]:
        """Sample one path from the root to a leaf for each ant.

        The ants advance level by level together, so that each node is expanded and scored once, in an
        order that does not depend on timing. An ant is dropped if expanding its node fails.
        """
        run = self.tree.run
        rng = run.random()
        walks = [(ant, [self.tree.root]) for ant in self.ants]
        while active_walks := [(ant, path) for ant, path in walks if not path[-1].solution]:
            await run.map(self.tree.expand, dict.fromkeys(path[-1] for _, path in active_walks))
            choices = [(ant, path, path[-1].children or []) for ant, path in active_walks]
            await self._score_nodes(
                (ant, child) for ant, _, children in choices if len(children) > 1 for child in children
            )
            for ant, path, children in choices:
                if children:
                    heuristics = [self._get_score(ant, child) for child in children]
                    probabilities = self.pheromone.compute_transition_probabilities(
                        children, heuristics, self.alpha, self.beta
                    )
                    path += rng.choices(children, probabilities)
                else:
                    path.clear()
            walks = [(ant, path) for ant, path in walks if path]
        return [(ant, tuple(path[1:])) for ant, path in walks]

    async def score_paths(self, paths: Iterable[ThoughtPath]) -> dict[ThoughtPath, list[float]]:
        """Return every ant's score for each distinct complete path."""
        distinct_paths = dict.fromkeys(paths)
        await self._score_nodes((ant, path[-1]) for path in distinct_paths for ant in self.ants)
        return {path: [self._get_score(ant, path[-1]) for ant in self.ants] for path in distinct_paths}

    async def _score_nodes(self, pairs: Iterable[tuple[Verifier, Thought]]) -> None:
        async def score_pair(pair: tuple[Verifier, Thought]) -> None:
            self._scores[pair] = await self.tree.score_node(*pair)

        await self.tree.run.map(
            score_pair, [pair for pair in dict.fromkeys(pairs) if pair not in self._scores]
        )

    def _get_score(self, ant: Verifier, node: Thought) -> float:
        return self._scores.get((ant, node), DEFAULT_SCORE)
