"""Breadth-first, depth-first and A* search over a tree of thoughts, guided by a verifier."""

import heapq
from dataclasses import dataclass
from typing import Literal

from antmoot.core.solution import Solution
from antmoot.core.verifier import Verifier
from antmoot.reasoning.tree import Thought, ThoughtTree

SearchAlgorithm = Literal["bfs", "dfs", "astar"]

STEP_COST = 0.02
"""The A* cost of one step, on the [0, 1] scale of the scores."""


@dataclass
class Search:
    """One search of a tree. Each node is scored at most once."""

    tree: ThoughtTree
    verifier: Verifier
    beam_width: int = 1
    """The number of nodes that breadth-first search retains at each level."""
    prune_threshold: float = 0.0
    """Nodes that score below this value are pruned."""
    max_expansions: int = 10
    """The number of node expansions at which depth-first search and A* stop."""

    def __post_init__(self) -> None:
        self._scores: dict[Thought, float] = {}
        self._expansion_count = 0

    async def solve(self, algorithm: SearchAlgorithm) -> Solution:
        """Return the solution at the selected leaf, with its score as its confidence.

        If every path is pruned, select the best valid leaf scored so far, or else follow the
        highest-scoring children from the root to a leaf.
        """
        search = {
            "bfs": self._search_breadth_first,
            "dfs": self._search_depth_first,
            "astar": self._search_best_first,
        }[algorithm]
        node = await search(self.tree.root)
        valid_leaves = [leaf for leaf in self._scores if leaf.solution and leaf.solution.is_valid]
        node = node or self._select_best(valid_leaves) or self.tree.root
        while not node.solution:
            node = (await self._rank_children(node))[0]
        self.tree.run.note("chosen", tree=self.tree.name, id=node.id)
        return node.solution.with_confidence(self._scores[node])

    async def _search_breadth_first(self, root: Thought) -> Thought | None:
        beam = [root]
        while inner_nodes := [node for node in beam if not node.solution]:
            candidates = [node for node in beam if node.solution]
            for children in await self.tree.run.map(self._select_children, inner_nodes):
                candidates += children
            if verified := [node for node in candidates if node.solution and node.solution.verified]:
                return verified[0]
            beam = sorted(candidates, key=self._scores.__getitem__, reverse=True)[: self.beam_width]
        return self._select_best(beam)

    async def _search_depth_first(self, node: Thought) -> Thought | None:
        if node.solution:
            return node
        if self._expansion_count < self.max_expansions:
            for child in await self._select_children(node):
                if leaf := await self._search_depth_first(child):
                    return leaf
        return None

    async def _search_best_first(self, root: Thought) -> Thought | None:
        """Run A*, where the path cost is `STEP_COST` per step and the heuristic is 1 - score."""
        frontier = [(0.0, root.id, root)]
        while frontier:
            *_, node = heapq.heappop(frontier)
            if node.solution:
                return node
            if self._expansion_count >= self.max_expansions:
                break
            for child in await self._select_children(node):
                cost = STEP_COST * len(child.steps) + 1 - self._scores[child]
                heapq.heappush(frontier, (cost, child.id, child))
        return None

    async def _select_children(self, node: Thought) -> list[Thought]:
        """Return the ranked children that reach `prune_threshold` and are not invalid leaves."""
        return [
            child
            for child in await self._rank_children(node)
            if self._scores[child] >= self.prune_threshold and (not child.solution or child.solution.is_valid)
        ]

    async def _rank_children(self, node: Thought) -> list[Thought]:
        """Expand the node, and return its children in descending order of score."""
        self._expansion_count += node.children is None
        children = await self.tree.expand(node)

        async def score_child(child: Thought) -> None:
            self._scores[child] = await self.tree.score_node(self.verifier, child)

        await self.tree.run.map(score_child, [child for child in children if child not in self._scores])
        scored_children = [child for child in children if child in self._scores]
        return sorted(scored_children, key=self._scores.__getitem__, reverse=True)

    def _select_best(self, nodes: list[Thought]) -> Thought | None:
        """Return the highest-scoring node. Ties go to the lowest id, so timing does not matter."""
        return max(sorted(nodes, key=lambda node: node.id), key=self._scores.__getitem__, default=None)
