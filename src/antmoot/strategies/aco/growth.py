"""Ants that grow the tree themselves, for verifiers other than the paper's judge.

Each edge that is not generated yet has the default pheromone. An ant that takes one samples a complete
solution from there, so every generated token belongs to a solution that can be scored and can vote.
"""

from dataclasses import dataclass, field
from random import Random

from antmoot.answers import unanimous
from antmoot.core.solution import Solution
from antmoot.core.verifier import Verifier
from antmoot.reasoning.tree import Thought, ThoughtTree
from antmoot.reasoning.weighted_vote import Ballot, score_ballot, vote_with_shares
from antmoot.strategies.aco.pheromone import PheromoneTable, ThoughtPath


@dataclass(frozen=True)
class Discovery:
    """A path that an ant generated."""

    ant: str
    path: ThoughtPath
    ballot: Ballot
    """Its multiplier is the fraction of the path's lines that the ant generated."""


@dataclass
class GrowingColony:
    """The ants of one search, which share a verifier as their heuristic."""

    tree: ThoughtTree
    ants: list[str]
    verifier: Verifier
    pheromone: PheromoneTable
    alpha: float
    beta: float
    discoveries: list[Discovery] = field(default_factory=list)
    _heuristics: dict[Thought, float] = field(default_factory=dict)

    async def explore(self) -> list[Discovery]:
        """Walk each ant from the root, and return the new paths. An ant that ends on a leaf adds none."""
        run, tree = self.tree.run, self.tree
        rng = run.random()
        starts = [
            (ant, path, tree.reserve_rollout(path[-1])) for ant in self.ants if (path := self._walk(rng))
        ]

        async def generate_path(start: tuple[str, list[Thought], int]) -> tuple[str, list[Thought], Ballot]:
            ant, prefix, index = start
            solution = await tree.generate_rollout(prefix[-1], index)
            line_count = sum(map(bool, solution.reasoning.splitlines()))
            new_fraction = 1 - len(prefix[-1].steps) / max(line_count, len(prefix[-1].steps) + 1)
            return ant, prefix, await score_ballot(run, self.verifier, solution, ant, new_fraction)

        discoveries = [
            Discovery(ant, (*prefix[1:], *tree.attach_rollout(prefix[-1], ballot.solution)), ballot)
            for ant, prefix, ballot in await run.map(generate_path, starts)
        ]
        nodes = dict.fromkeys(node for discovery in discoveries for node in discovery.path)
        await run.map(self._score_node, [node for node in nodes if node not in self._heuristics])
        self.discoveries += discoveries
        return discoveries

    def compute_deposit(self, discovery: Discovery) -> float:
        """Return the path's score, doubled if a previous path reached its answer from another first step."""
        ballot, previous = discovery.ballot, self.discoveries[: self.discoveries.index(discovery)]
        recurs = any(
            other.path[0] is not discovery.path[0] and unanimous([other.ballot.solution, ballot.solution])
            for other in previous
        )
        return ballot.multiplier * ballot.score.weight * (2 if recurs else 1)

    def find_leader(self) -> tuple[Solution, ThoughtPath]:
        """Return the answer with the most deposited pheromone on all its leaves, and its strongest path."""
        pheromone = self.pheromone
        solutions = [discovery.ballot.solution for discovery in self.discoveries]
        levels = [
            max(0, pheromone[discovery.path[-1]] - pheromone.default_level) for discovery in self.discoveries
        ]
        leader = vote_with_shares(solutions, levels)
        # A record that was merged by field is no path's solution.
        index = max(
            range(len(levels)), key=lambda index: (solutions[index].call == leader.call, levels[index])
        )
        return leader, self.discoveries[index].path

    def _walk(self, rng: Random) -> list[Thought] | None:
        """Return the nodes from the root to where the ant takes a new edge, or None if it reaches a leaf."""
        path = [self.tree.root]
        while not (node := path[-1]).solution:
            children = list(node.children or ())
            heuristics = [self._heuristics.get(child, 0.0) for child in children]
            # Solutions from the root are independent, so it always has one new edge per ant.
            new_edge_count = self.tree.branch - node.rollout_count if node.steps else len(self.ants)
            new_edge = Thought("", copies=new_edge_count)
            if new_edge_count > 0:
                children.append(new_edge)
                heuristics.append(self._heuristics.get(node, max(heuristics, default=1.0)))
            if not children:
                return None
            probabilities = self.pheromone.compute_transition_probabilities(
                children, heuristics, self.alpha, self.beta
            )
            if (child := rng.choices(children, probabilities)[0]) is new_edge:
                return path
            path.append(child)
        return None

    async def _score_node(self, node: Thought) -> None:
        self._heuristics[node] = await self.tree.score_node(self.verifier, node)
