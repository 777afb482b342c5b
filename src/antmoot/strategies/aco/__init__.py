from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from statistics import fmean

from pydantic import Field

from antmoot.answers import get_output_type, unanimous
from antmoot.core.run import Run
from antmoot.core.solution import Solution
from antmoot.core.verifier import Verifier
from antmoot.reasoning.attempts import request_final_answer
from antmoot.reasoning.experts import ANTS, EXPERTS, Expert, ExpertList, get_expert_models
from antmoot.reasoning.prompts import opening
from antmoot.reasoning.tree import ThoughtTree
from antmoot.reasoning.weighted_vote import CachingVerifier, compute_margin
from antmoot.strategies.aco.colony import Colony
from antmoot.strategies.aco.growth import GrowingColony
from antmoot.strategies.aco.pheromone import PheromoneTable, ThoughtPath, compute_brevity, compute_coherence
from antmoot.verifiers.judge import JudgeVerifier, is_self_judge
from antmoot.verifiers.option import VerifiedStrategy
from antmoot.verifiers.signals import SignalVerifier


@dataclass(frozen=True)
class _PathScore:
    coherence: float
    ant_scores: list[float]
    quality: float


class ACO(VerifiedStrategy):
    """ACO-ToT: expert ants deposit pheromone on a tree of thoughts, and the strongest path answers.

    "Pheromone-based Learning of Optimal Reasoning Paths", arXiv 2501.19278.
    """

    ants: ExpertList = ANTS
    """The role of each ant, and optionally its model. With -o, join roles with +."""
    colony: int | None = Field(default=None, ge=1, le=256)
    """The number of ants (m). The default is all of `ants`. Further ants take the built-in experts' roles."""
    iterations: int = Field(default=10, ge=1, le=1000)
    """The maximum number of iterations."""
    patience: int = Field(default=3, ge=1)
    """The search has converged when one path is the strongest for this many consecutive iterations."""
    margin: float = Field(default=2.5, gt=0)
    """The search also stops when the leading answer's total score exceeds the second's by this much. It does
    not apply to `verifier=judge`."""

    depth: int = Field(default=6, ge=1, le=32)
    """The maximum number of steps in a path."""
    branch: int = Field(default=3, ge=1, le=32)
    """The number of candidate steps at each node."""
    temperature: float = Field(default=0.7, ge=0, le=2)
    """The sampling temperature of candidate steps. A node's first candidate is always greedy."""

    alpha: float = Field(default=1.0, ge=0, le=100)
    """The exponent of pheromone in an ant's choice."""
    beta: float = Field(default=2.0, ge=0, le=100)
    """The exponent of the ant's score in its choice. A higher value makes ants greedier."""
    evaporation: float = Field(default=0.1, ge=0, le=1)
    """The fraction of pheromone that evaporates in each iteration (ρ)."""
    initial_pheromone: float = Field(default=1.0, gt=0)
    """The initial pheromone on every edge."""
    elitism: float = Field(default=0.0, ge=0)
    """The number of extra deposits on the best path so far in each iteration (`verifier=judge`)."""

    coherence_weight: float = Field(default=0.4, ge=0)
    """The weight of the similarity of consecutive steps in a path's quality (`verifier=judge`)."""
    length_weight: float = Field(default=0.3, ge=0)
    """The weight of brevity in a path's quality (`verifier=judge`)."""
    expert_weight: float = Field(default=0.3, ge=0)
    """The weight of the ants' mean score in a path's quality (`verifier=judge`)."""

    def create_default_verifier(self, run: Run) -> Verifier:
        """Ants that have their own models are judges, and the free signals cannot score prose."""
        needs_judge = (
            get_expert_models(self._list_experts()) or not get_output_type(run.question).is_comparable
        )
        return self.create_judge() if needs_judge else SignalVerifier()

    async def solve(self, run: Run) -> Solution:
        tree = ThoughtTree(run, "central", opening(run.question), self.depth, self.branch, self.temperature)
        pheromone = PheromoneTable(self.initial_pheromone)
        if is_self_judge(verifier := self.require_verifier(run)):
            return await self._search_with_judges(run, tree, pheromone)
        roles = [expert.role for expert in self._list_experts()]
        colony = GrowingColony(tree, roles, CachingVerifier(verifier), pheromone, self.alpha, self.beta)
        return await self._grow_tree(run, colony)

    async def _grow_tree(self, run: Run, colony: GrowingColony) -> Solution:
        """Deposit each new path's score, and return the answer whose leaves have the most pheromone."""
        leading_keys, leading_paths = list[object](), list[ThoughtPath]()
        while True:
            discoveries = await colony.explore()
            walks = [
                (discovery.ant, discovery.path, colony.compute_deposit(discovery))
                for discovery in discoveries
            ]
            colony.pheromone.update(self.evaporation, [(path, deposit) for _, path, deposit in walks])
            leader, leading_path = colony.find_leader()
            # A leader that is not valid differs from every other, so the search does not converge on it.
            leading_keys.append(leader.answer.key if leader.answer and leader.is_valid else object())
            leading_paths.append(leading_path)
            _record_iteration(run, walks, leading_paths, colony.pheromone)
            if leader.verified:
                return leader.with_stop_reason("verified")
            if compute_margin([discovery.ballot for discovery in colony.discoveries]) >= self.margin:
                return leader.with_stop_reason("converged")
            if stop_reason := self._get_stop_reason(leading_keys):
                return leader.with_stop_reason(stop_reason)

    async def _search_with_judges(self, run: Run, tree: ThoughtTree, pheromone: PheromoneTable) -> Solution:
        """Run the paper's algorithm."""
        ants = [JudgeVerifier(expert) for expert in self._list_experts()]
        colony = Colony(tree, ants, pheromone, self.alpha, self.beta)
        scores: dict[ThoughtPath, _PathScore] = {}
        leading_paths: list[ThoughtPath] = []
        stop_reason = None
        while not stop_reason:
            walks = await colony.sample_walks()  # Eq. 3
            for path, ant_scores in (await colony.score_paths(path for _, path in walks)).items():
                scores[path] = await self._compute_path_score(run, path, ant_scores)  # Eq. 4
            best_path = max(scores, key=lambda path: scores[path].quality)
            deposits = [(path, scores[path].quality) for _, path in walks]
            deposits.append((best_path, self.elitism * scores[best_path].quality))
            pheromone.update(self.evaporation, deposits)  # Eq. 2
            leading_paths.append(pheromone.find_strongest_path(tree.root))
            qualities = [(ant.name, path, scores[path].quality) for ant, path in walks]
            _record_iteration(run, qualities, leading_paths, pheromone)
            leading_score = scores[leading_paths[-1]]
            run.details.update(
                coherence=leading_score.coherence,
                expert_agreement=fmean(score > 0.5 for score in leading_score.ant_scores),
            )
            stop_reason = self._get_stop_reason(leading_paths)
        final_path = leading_paths[-1]
        solution = await _extract_solution(run, final_path, fmean(scores[final_path].ant_scores))
        return solution.with_stop_reason(stop_reason)

    def get_model_names(self) -> list[str]:
        return [*super().get_model_names(), *get_expert_models(self._list_experts())]

    def _list_experts(self) -> list[Expert]:
        return list(islice(cycle([*self.ants, *EXPERTS]), self.colony or len(self.ants)))

    async def _compute_path_score(self, run: Run, path: ThoughtPath, ant_scores: list[float]) -> _PathScore:
        # Steps are embedded separately: cumulative states differ so little that repetition would score best.
        coherence = compute_coherence(await run.embedder.embed([run.question.text, *path[-1].steps]))
        quality = (
            self.coherence_weight * coherence
            + self.length_weight * compute_brevity(len(path))
            + self.expert_weight * fmean(ant_scores)
        )
        return _PathScore(coherence, ant_scores, quality)

    def _get_stop_reason(self, leaders: Sequence[object]) -> str | None:
        """`leaders` holds the leading path or answer after each iteration."""
        if leaders[-self.patience :] == [leaders[-1]] * self.patience:
            return "converged"
        return "iterations" if len(leaders) >= self.iterations else None


async def _extract_solution(run: Run, path: ThoughtPath, score: float) -> Solution:
    """Ask the central model for the path's answer, unless the path is invalid, verified or open-ended."""
    leaf_solution = path[-1].solution
    assert leaf_solution
    if (
        not leaf_solution.is_valid
        or leaf_solution.verified
        or not get_output_type(run.question).supports_steps
    ):
        return leaf_solution.with_confidence(score)
    solution = await request_final_answer(run, leaf_solution.reasoning)
    if not solution.is_valid:
        return leaf_solution.with_confidence(score)
    # The ants scored only the path, so a different answer has no confidence.
    return solution.with_confidence(score if unanimous([leaf_solution, solution]) else None)


def _record_iteration(
    run: Run,
    walks: list[tuple[str, ThoughtPath, float]],
    leading_paths: list[ThoughtPath],
    pheromone: PheromoneTable,
) -> None:
    leading_path = leading_paths[-1]
    concentration = pheromone.compute_concentration(leading_path)
    run.note(
        "iteration",
        number=len(leading_paths),
        walks=[{"ant": ant, "leaf": path[-1].id, "quality": quality} for ant, path, quality in walks],
        pheromone=pheromone.get_levels_by_id(),
        untrodden=pheromone.default_level,
        leader=leading_path[-1].id,
        concentration=concentration,
    )
    run.details.update(
        iterations=len(leading_paths),
        leading_paths=[
            {"leaf": path[-1].id, "steps": list(path[-1].steps), "answer": path[-1].answer}
            for path in leading_paths
        ],
        path_length=len(leading_path),
        pheromone_concentration=concentration,
    )
