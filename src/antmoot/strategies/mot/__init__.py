"""The `mot` strategy: Mixture-of-Trees."""

from pathlib import Path
from typing import Self

from pydantic import Field

from antmoot.answers import get_output_type, unanimous
from antmoot.core.run import Run
from antmoot.core.solution import Solution
from antmoot.core.strategy import validate_options
from antmoot.core.trace import parse_path
from antmoot.core.verifier import Verifier
from antmoot.reasoning.attempts import attempt, generate_auxiliary_text, suppress_model_error
from antmoot.reasoning.examples import format_examples, load_knowledge
from antmoot.reasoning.experts import EXPERTS, GENERALIST, Expert, ExpertList, get_expert_models
from antmoot.reasoning.gate_file import KNOWLEDGE_FILE
from antmoot.reasoning.prompts import Messages, opening
from antmoot.reasoning.search import Search, SearchAlgorithm
from antmoot.reasoning.selection import find_verified
from antmoot.reasoning.tree import ThoughtTree
from antmoot.reasoning.weighted_vote import (
    Ballot,
    CachingVerifier,
    compute_margin,
    count_ballots,
    score_ballots,
)
from antmoot.strategies.mot.gate import GateNetwork, compute_similarities, rank_experts, select_experts
from antmoot.strategies.mot.panel import (
    ActiveExpert,
    ExpertSolution,
    run_debate_round,
    run_weighted_vote,
    validate_baseline,
)
from antmoot.strategies.mot.trained_gate import load_gate_config, load_network
from antmoot.verifiers.judge import JudgeVerifier, is_self_judge
from antmoot.verifiers.option import VerifiedStrategy
from antmoot.verifiers.signals import SignalVerifier

REPHRASE_INSTRUCTION = "Do not solve it yet. Say in one sentence what must be found."


class MoT(VerifiedStrategy):
    """Mixture-of-Trees: a gate selects expert trees, which validate a baseline, debate and vote.

    Wei et al., AAAI 2026, Algorithm 1.
    """

    experts: ExpertList = EXPERTS
    """The experts that the gate selects from. Default: twelve built-in roles. With -o, join roles with +."""
    gate: Path | None = None
    """A directory written by `antmoot train gate`. The options that it was trained with become the defaults.
    Without it, experts are ranked by similarity to the question."""
    threshold: float = Field(default=0.7, ge=0, le=1)
    """The probability at which a trained gate activates an expert (τ). Default: the gate's value."""
    k_max: int = Field(default=4, ge=1)
    """The maximum number of active experts. With a trained gate, it defaults to the gate's value."""
    k_min: int = Field(default=1, ge=1)
    """The minimum number of active experts. It overrides `threshold` and `k_max`."""
    alpha: float = Field(default=1.0, ge=0, le=100)
    """The exponent of an expert's confidence in its vote weight."""
    rounds: int = Field(default=2, ge=0, le=100)
    """The maximum number of debate rounds (T)."""
    margin: float = Field(default=2.5, gt=0)
    """The search stops when the leading answer's total score exceeds the second's by this much. It does not
    apply to `verifier=judge`."""

    search: SearchAlgorithm | None = None
    """bfs, dfs or astar, for every expert's tree. Default: each expert's `search` setting."""
    depth: int = Field(default=2, ge=1, le=32)
    """The number of levels in an expert's tree."""
    branch: int = Field(default=2, ge=1, le=32)
    """The number of candidate steps at each node of an expert's tree."""
    shared_search: SearchAlgorithm = "bfs"
    """The search algorithm for the shared tree."""
    shared_depth: int = Field(default=2, ge=1, le=32)
    """The number of levels in the shared tree."""
    shared_branch: int = Field(default=2, ge=1, le=32)
    """The number of candidate steps at each node of the shared tree."""
    beam: int = Field(default=1, ge=1)
    """The number of nodes that bfs retains at each level."""
    prune: float = Field(default=0.2, ge=0, le=1)
    """The score below which a node is pruned."""
    temperature: float = Field(default=0.7, ge=0, le=2)
    """The sampling temperature of every candidate except a node's first, which is greedy."""

    knowledge: Path | None = None
    """A table of solved examples (question, solution, answer). Default: the gate's, or the built-in one."""
    examples: int = Field(default=2, ge=0)
    """The number of solved examples in each expert's prompt."""
    rephrase: bool = True
    """Whether each expert restates the question before solving it."""

    debate: bool = True
    """If false, the experts vote on their initial solutions."""
    sparse: bool = True
    """If false, every expert is activated."""
    early_stop: bool = True
    """If false, there is no baseline to validate, and the experts always solve the question."""
    expert_trees: bool = True
    """If false, each expert is one chain of thought on the central model."""

    def get_model_names(self) -> list[str]:
        return [*super().get_model_names(), *get_expert_models(self.experts)]

    def get_explicit_defaults(self) -> set[str]:
        return self.model_fields_set - self.model_dump(exclude_defaults=True).keys() if self.gate else set()

    async def load_resources(self, run: Run) -> None:
        await super().load_resources(run)
        await self._load_configuration(run)

    def create_default_verifier(self, run: Run) -> Verifier:
        """A gate is fitted to the judge's scores, and the free signals cannot score prose."""
        return (
            self.create_judge()
            if self.gate or not get_output_type(run.question).is_comparable
            else SignalVerifier()
        )

    async def solve(self, run: Run) -> Solution:
        mot, network = await self._load_configuration(run)
        if self.gate:
            run.reply_tokens = mot.reply_tokens
        if is_self_judge(verifier := self.require_verifier(run)):
            return await mot._run_algorithm(run, network)
        return await mot._run_with_verifier(run, network, CachingVerifier(verifier))

    async def solve_baseline(self, run: Run, verifier: Verifier | None = None) -> Solution:
        """Eq. 10: search the shared tree. Without `early_stop`, return a solution that has no answer."""
        if not self.early_stop:
            return Solution("", None)
        messages = opening(run.question)
        tree = ThoughtTree(run, "shared", messages, self.shared_depth, self.shared_branch, self.temperature)
        return await self._search_tree(tree, verifier or JudgeVerifier(GENERALIST), self.shared_search)

    async def solve_with_expert(
        self, run: Run, member: ActiveExpert, verifier: Verifier | None = None
    ) -> ExpertSolution:
        """Eq. 2 and 5: search one expert's tree."""
        expert = member.expert
        if not self.expert_trees:
            return ExpertSolution(member, await attempt(run, temperature=self.temperature), 1.0, run.pool[-1])
        messages, model = await self._build_expert_prompt(run, expert), expert.select_model(run.pool)
        tree = ThoughtTree(run, expert.role, messages, self.depth, self.branch, self.temperature, model)
        solution = await self._search_tree(
            tree, verifier or JudgeVerifier(expert), self.search or expert.search or "bfs"
        )
        return ExpertSolution(member, solution, solution.confidence or 0.0, model)

    async def _run_algorithm(self, run: Run, network: GateNetwork | None) -> Solution:
        # The baseline runs before the gate, so that a run that reaches a budget limit has an answer.
        baseline = await self.solve_baseline(run)  # Eq. 10
        if baseline.verified:
            return baseline.with_stop_reason("verified")
        panel = await self._activate_experts(run, network)  # Eq. 6, 7
        if baseline.is_valid and (accepted := await validate_baseline(run, panel, baseline)):  # Eq. 11, 12
            return accepted.with_stop_reason("accepted")
        entries = await run.map(lambda member: self.solve_with_expert(run, member), panel)  # Eq. 2, 5
        for round_index in range(self.rounds if self.debate and len(entries) > 1 else 0):
            if _get_stop_reason(entries):
                break
            entries = await run_debate_round(run, entries, round_index + 1)  # Eq. 13
        winner = run_weighted_vote(run, entries, self.alpha)  # Eq. 9, 14
        return winner.with_stop_reason(_get_stop_reason(entries) or "vote")

    async def _run_with_verifier(self, run: Run, network: GateNetwork | None, verifier: Verifier) -> Solution:
        """Let every generated solution vote with its score, and add experts until one answer has `margin`."""
        ballots: list[Ballot] = []
        counted_calls: set[str] = set()

        async def add_ballots(voter: str, multiplier: float = 1.0) -> bool:
            """Score the solutions that are new to the run, and return whether the search may stop."""
            solutions = [solution for solution in run.candidates if solution.call not in counted_calls]
            solutions.sort(key=lambda solution: parse_path(solution.call))
            counted_calls.update(solution.call for solution in solutions)
            ballots.extend(await score_ballots(run, verifier, solutions, voter, multiplier))
            return bool(find_verified(solutions)) or (
                self.early_stop and compute_margin(ballots) >= self.margin
            )

        def count_votes(stop_reason: str) -> Solution:
            winner = count_ballots(run, ballots, self.alpha)
            return winner.with_stop_reason("verified" if winner.verified else stop_reason)

        await self.solve_baseline(run, verifier)
        if await add_ballots("Baseline"):
            return count_votes("accepted")
        panel, entries = await self._activate_experts(run, network), list[ExpertSolution]()
        max_gate_score = max(member.gate_score for member in panel) or 1.0
        for member in panel:
            if entry := await suppress_model_error(run, self.solve_with_expert(run, member, verifier)):
                entries.append(entry)
            if await add_ballots(member.expert.role, member.gate_score / max_gate_score):
                return count_votes("agreed")
        for round_index in range(self.rounds if self.debate and len(entries) > 1 else 0):
            if _get_stop_reason(entries):
                break
            entries = await run_debate_round(run, entries, round_index + 1)
            if await add_ballots("Debate"):
                break
        return count_votes("vote")

    async def _load_configuration(self, run: Run) -> tuple[Self, GateNetwork | None]:
        """Return the effective options and the gate's network. Every file is validated, and then cached."""
        mot, network = self, None
        if self.gate:
            mot = self._apply_gate_options(run, self.gate)
            network = await load_network(self.gate, run, mot.experts)
        load_knowledge(mot.knowledge)
        return mot, network

    def _apply_gate_options(self, run: Run, directory: Path) -> Self:
        """Return a copy in which the gate's options replace those that the user did not set."""
        config = load_gate_config(directory, run)
        gate_options = config.options | {
            # The engine opens only the models that the user's experts name.
            "experts": self.experts if config.models else config.experts,
            "threshold": config.threshold,
            "k_max": config.k_max,
            "knowledge": directory / KNOWLEDGE_FILE if config.knowledge else None,
        }
        overrides = {name: getattr(self, name) for name in self.model_fields_set}
        return validate_options(type(self), gate_options | overrides, f"the gate in {directory}")

    async def _activate_experts(self, run: Run, network: GateNetwork | None) -> list[ActiveExpert]:
        """Return the active experts by descending score, or all experts in their order if not `sparse`."""
        vectors = await run.embedder.embed([run.question.text, *(expert.profile for expert in self.experts)])
        compute_scores = network.compute_probabilities if network else compute_similarities
        scores = compute_scores(vectors[0], vectors[1:]).tolist()
        indexes = list(range(len(scores)))
        if self.sparse:
            is_active = select_experts(scores, self.threshold if network else 0, self.k_min, self.k_max)
            indexes = [index for index in rank_experts(scores).argsort().tolist() if is_active[index]]
        run.details["gate"] = ranking = "network" if network else "similarity (the gate is untrained)"
        run.details["experts"] = [self.experts[index].role for index in indexes]
        run.note(
            "gate",
            ranking=ranking,
            experts=[
                {
                    "role": expert.role,
                    "model": expert.select_model(run.pool),
                    "score": scores[index],
                    "active": index in indexes,
                }
                for index, expert in enumerate(self.experts)
            ],
        )
        return [ActiveExpert(self.experts[index], scores[index]) for index in indexes]

    async def _build_expert_prompt(self, run: Run, expert: Expert) -> Messages:
        """Return the solved examples, the verbatim question, the role, and the expert's restatement."""
        example_count = self.examples if get_output_type(run.question).supports_steps else 0
        examples = await load_knowledge(self.knowledge).find_similar(run, example_count, expert.profile)
        restatement = await _rephrase_question(run, expert) if self.rephrase else ""
        guidance = expert.introduction + (f"\nIn other words: {restatement}" if restatement else "")
        return opening(run.question, before=format_examples(examples), after=guidance)

    async def _search_tree(
        self, tree: ThoughtTree, verifier: Verifier, algorithm: SearchAlgorithm
    ) -> Solution:
        return await Search(tree, verifier, self.beam, self.prune).solve(algorithm)


async def _rephrase_question(run: Run, expert: Expert) -> str:
    """Return one sentence. Given more, a small model starts to solve the question or alters its facts."""
    messages = opening(run.question, after=f"{REPHRASE_INSTRUCTION}\n{expert.introduction}")
    model = expert.select_model(run.pool)
    return await generate_auxiliary_text(
        run, messages, "We need to find", until=("\n", ". "), model=model, purpose="rephrase"
    )


def _get_stop_reason(entries: list[ExpertSolution]) -> str | None:
    """Return the reason why no debate is needed, or None if the solutions conflict."""
    if any(entry.solution.verified for entry in entries):
        return "verified"
    return "unanimous" if unanimous(entry.solution for entry in entries) else None
