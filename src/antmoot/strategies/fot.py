from dataclasses import dataclass, field, replace
from math import log, sqrt
from pathlib import Path
from statistics import fmean

from pydantic import Field

from antmoot.answers import get_output_type, tally, vote
from antmoot.core.ports import Reply
from antmoot.core.run import Run
from antmoot.core.solution import Solution
from antmoot.core.verifier import Verifier
from antmoot.reasoning.attempts import build_request, generate_auxiliary_text, read, suppress_model_error
from antmoot.reasoning.examples import format_examples, load_knowledge
from antmoot.reasoning.prompts import Messages, append_turn, build_refine_prompt, get_refine_prefill, opening
from antmoot.reasoning.selection import (
    choose_solution,
    count_top_votes,
    find_verified,
    sample_until,
    score_solution,
)
from antmoot.reasoning.weighted_vote import count_ballots, score_ballots
from antmoot.verifiers.judge import is_self_judge
from antmoot.verifiers.option import VerifiedStrategy

EXPLORATION_WEIGHT = 1.4 / 100
"""The authors' UCB constant, rescaled from scores in [0, 100] to scores in [0, 1]."""
MAX_CHILDREN = 3
CRITIQUE_PREFIX = "Comparing my solution with the question, I find that"
CRITIQUE_INSTRUCTION = (
    "Check this strictly. In one or two sentences, name its first mistake, or say that it has none."
)


@dataclass(eq=False)
class _SolutionNode:
    """A complete solution. Its children are rewrites of it."""

    solution: Solution
    reply: Reply
    parent: _SolutionNode | None = None
    scores: list[float] = field(default_factory=list)
    children: list[_SolutionNode] = field(default_factory=list)

    @property
    def value(self) -> float:
        return (min(self.scores) + fmean(self.scores)) / 2

    @property
    def upper_confidence_bound(self) -> float:
        parent_visits = len(self.parent.scores) if self.parent else 0
        return self.value + EXPLORATION_WEIGHT * sqrt(log(parent_visits + 1) / len(self.scores))

    @property
    def is_fully_expanded(self) -> bool:
        return len(self.children) >= MAX_CHILDREN and any(
            child.value >= self.value for child in self.children
        )

    async def add_score(self, run: Run, verifier: Verifier) -> None:
        """Score the solution once more, which also counts as a visit."""
        self.scores.append(await score_solution(run, verifier, self.solution, self.reply))


class FoT(VerifiedStrategy):
    """Forest of Thought: each tree critiques and rewrites a solution, until most trees agree.

    Bi et al., arXiv 2412.09078.
    """

    trees: int = Field(default=4, ge=1, le=256)
    """The maximum number of trees."""
    rollouts: int = Field(default=1, ge=0, le=100)
    """The maximum number of rewrites in a tree. The n-th tree has at most n."""
    temperature: float = Field(default=0.95, ge=0, le=2)
    """The sampling temperature of solutions and critiques."""
    knowledge: Path | None = None
    """A table of solved examples (question, solution, answer) that replaces the built-in examples."""
    correction: float | None = Field(default=None, le=0)
    """A solution is regenerated if its mean log-probability is below this threshold, such as -0.5."""

    async def load_resources(self, run: Run) -> None:
        await super().load_resources(run)
        load_knowledge(self.knowledge)

    async def solve(self, run: Run) -> Solution:
        verifier = self.require_verifier(run)
        solutions = await sample_until(
            run, lambda index: self._search_tree(run, verifier, index), self.trees, self._count_required_votes
        )
        run.details["trees"] = len(solutions)
        if verified := find_verified(solutions):
            return verified
        stop_reason = "vote" if self._count_required_votes(solutions) else "majority"
        if not is_self_judge(verifier):
            return count_ballots(run, await score_ballots(run, verifier, solutions, "tree")).with_stop_reason(
                stop_reason
            )
        groups = tally(solution for solution in solutions if solution.is_valid)
        tied = [group.solutions[0] for group in groups if group.weight == groups[0].weight]
        if len(tied) > 1:
            best = await choose_solution(run, tied)
            return best.with_confidence(vote(solutions).confidence).with_stop_reason("judged")
        return vote(solutions).with_stop_reason(stop_reason)

    def _count_required_votes(self, solutions: list[Solution]) -> int:
        """Return how many more votes the leading answer needs for a majority of `trees`."""
        return max(0, self.trees // 2 + 1 - count_top_votes(solutions)[0])

    async def _search_tree(self, run: Run, verifier: Verifier, index: int) -> Solution:
        uses_example = index > 0 and get_output_type(run.question).supports_steps
        examples = await load_knowledge(self.knowledge).find_similar(run, 1) if uses_example else []
        root = await self._generate_node(run, opening(run.question, before=format_examples(examples)))
        rollout_count = min(index + 1, self.rollouts)
        if root.solution.verified or not rollout_count:
            return root.solution
        await root.add_score(run, verifier)
        nodes = [root]
        for _ in range(rollout_count):
            expandable = (node for node in nodes if not node.is_fully_expanded)
            selected = max(expandable, key=lambda node: node.upper_confidence_bound)
            if child := await suppress_model_error(run, self._expand_node(run, verifier, selected)):
                nodes.append(child)
                if child.solution.verified:
                    break
        best = max(nodes, key=lambda node: (node.solution.is_valid, node.value)).solution
        run.note("tree", number=index + 1, values=[node.value for node in nodes], call=best.call)
        return best

    async def _expand_node(self, run: Run, verifier: Verifier, node: _SolutionNode) -> _SolutionNode:
        """Rescore the node, critique it, and return its scored rewrite."""
        await node.add_score(run, verifier)
        critique = ""
        if node.solution.answer:
            messages = append_turn(opening(run.question), node.solution.reasoning, CRITIQUE_INSTRUCTION)
            critique = await generate_auxiliary_text(
                run, messages, CRITIQUE_PREFIX, temperature=self.temperature, purpose="critique"
            )
        child = await self._generate_node(
            run, build_refine_prompt(run.question, node.solution, critique), node
        )
        await child.add_score(run, verifier)
        node.children.append(child)
        return child

    async def _generate_node(
        self, run: Run, messages: Messages, parent: _SolutionNode | None = None
    ) -> _SolutionNode:
        """Generate a draft or a rewrite of `parent`, with one regeneration if it is below `correction`."""
        prefill = get_refine_prefill(run.question) if parent else ""
        request = build_request(run, messages, temperature=self.temperature, prefill=prefill)
        request = replace(request, return_logprobs=self.correction is not None)
        reply = await run.ask(request, purpose="refine" if parent else "solve")
        if self.correction is not None:
            if reply.logprob is None:
                run.warnings.add("correction has no effect: the model returns no log-probabilities")
            elif reply.logprob < self.correction:
                retry = await run.ask(request, purpose="correct")
                if retry.logprob is not None and retry.logprob > reply.logprob:
                    reply = retry
        return _SolutionNode(await read(run, reply), reply, parent)
