"""The equations of ACO-ToT: pheromone on a tree's edges, and the terms of a path's quality."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from antmoot.reasoning.tree import Thought

ThoughtPath = tuple[Thought, ...]
"""The thoughts between the start node (the root) and the end node (below every leaf)."""

MIN_PHEROMONE = 1e-6
MIN_HEURISTIC = 0.05


@dataclass
class PheromoneTable:
    """The pheromone on each edge, keyed by the node that the edge leads to."""

    default_level: float
    """The pheromone on every edge without a deposit, including edges that are not yet generated."""
    _levels: dict[Thought, float] = field(default_factory=dict)

    def __getitem__(self, node: Thought) -> float:
        return self._levels.get(node, self.default_level)

    def compute_transition_probabilities(
        self, children: Sequence[Thought], heuristics: Sequence[float], alpha: float, beta: float
    ) -> list[float]:
        """Return the probability of each child (Eq. 3), proportional to pheromone^α · heuristic^β.

        A step that was proposed twice counts as two edges. Otherwise merging would favor rare errors.
        """
        log_weights = [
            math.log(child.copies)
            + alpha * math.log(self[child])
            + beta * math.log(max(heuristic, MIN_HEURISTIC))
            for child, heuristic in zip(children, heuristics, strict=True)
        ]
        weights = [math.exp(log_weight - max(log_weights)) for log_weight in log_weights]
        return [weight / sum(weights) for weight in weights]

    def update(self, evaporation: float, deposits: Iterable[tuple[ThoughtPath, float]]) -> None:
        """Evaporate every edge, then add each deposit to the edges of its path (Eq. 2)."""

        def evaporate_level(level: float) -> float:
            return max((1 - evaporation) * level, MIN_PHEROMONE)

        self.default_level = evaporate_level(self.default_level)
        self._levels = {node: evaporate_level(level) for node, level in self._levels.items()}
        for path, amount in deposits:
            for node in path:
                self._levels[node] = self[node] + amount

    def find_strongest_path(self, root: Thought) -> ThoughtPath:
        """Descend from `root` greedily by pheromone. Maximizing the sum would favor long paths."""
        path = [root]
        while visited_children := [child for child in path[-1].children or () if child in self._levels]:
            path.append(max(visited_children, key=self.__getitem__))
        return tuple(path[1:])

    def compute_concentration(self, path: ThoughtPath) -> float | None:
        """Return the mean pheromone on `path` divided by that on the other visited edges, if any."""
        other_levels = [level for node, level in self._levels.items() if node not in path]
        return float(np.mean([self[node] for node in path]) / np.mean(other_levels)) if other_levels else None

    def get_levels_by_id(self) -> dict[str, float]:
        """Return the pheromone of every visited edge, keyed by node id."""
        return {node.id: level for node, level in self._levels.items()}


def compute_coherence(embeddings: np.ndarray) -> float:
    """Return C: the mean cosine similarity of consecutive unit vectors, clipped to [0, 1]."""
    return float(np.clip((embeddings[:-1] * embeddings[1:]).sum(axis=1).mean(), 0, 1))


def compute_brevity(step_count: int) -> float:
    """Return L, which is 1 for one step and decreases logarithmically toward 0."""
    return 1 / (1 + math.log(step_count))
