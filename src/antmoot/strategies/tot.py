from math import ceil
from typing import Literal

from pydantic import Field

from antmoot.core.run import Run
from antmoot.core.solution import Solution
from antmoot.core.trace import parse_path
from antmoot.reasoning.attempts import attempt, count_calls_within_budget, generate_auxiliary_text
from antmoot.reasoning.drafts import prepare_with_draft
from antmoot.reasoning.prompts import opening
from antmoot.reasoning.search import Search
from antmoot.reasoning.selection import NUMBER_LABELS, choose_solution, choose_text, find_verified
from antmoot.reasoning.tree import ThoughtTree
from antmoot.reasoning.weighted_vote import count_ballots, score_ballots
from antmoot.verifiers.judge import LINEAR_SCALE, JudgeVerifier, LabelScale, is_self_judge
from antmoot.verifiers.option import VerifiedStrategy

PAPER_SCALE = LabelScale(yes=1.0, maybe=1 / 20, no=0.001 / 20)
"""The authors' values for sure, likely and impossible, divided by their maximum of 20."""
PLAN_INSTRUCTION = "Do not solve it yet. Give a plan in one or two sentences."


class ToT(VerifiedStrategy):
    """Tree of Thoughts: the model proposes thoughts, scores them, and follows the best.

    Yao et al., arXiv 2305.10601.
    """

    search: Literal["plans", "bfs", "dfs"] = "plans"
    """The search method. plans is the authors' method for general questions: it votes on plans, then on
    solutions that follow the winning plan. bfs and dfs search step by step."""
    samples: int = Field(default=5, ge=1, le=len(NUMBER_LABELS))
    """The number of plans to sample, and then of solutions (plans)."""
    ballots: int = Field(default=5, ge=1, le=100)
    """The number of ballots in each vote (plans). A backend with label probabilities needs only one."""
    depth: int = Field(default=6, ge=1, le=32)
    """The maximum number of steps in a path (bfs, dfs)."""
    branch: int = Field(default=3, ge=1, le=32)
    """The number of candidate steps at each node (bfs, dfs)."""
    ratings: int = Field(default=3, ge=1, le=100)
    """The number of ratings of each node (bfs, dfs). A backend with label probabilities needs only one."""
    beam: int = Field(default=5, ge=1)
    """The number of nodes retained at each level (bfs)."""
    nodes: int = Field(default=30, ge=1)
    """The number of candidate steps after which the search stops (dfs)."""
    temperature: float = Field(default=0.7, ge=0, le=2)
    """The sampling temperature of thoughts, ballots and ratings."""

    def create_judge(self) -> JudgeVerifier:
        # Depth-first search enters any step that is at least plausible, but ends only on a sure answer.
        return JudgeVerifier(
            ballot_count=self.ratings,
            temperature=self.temperature,
            step_scale=LINEAR_SCALE if self.search == "dfs" else PAPER_SCALE,
            solution_scale=PAPER_SCALE,
        )

    async def solve(self, run: Run) -> Solution:
        if self.search == "plans":
            return await self._solve_with_plan(run)
        tree = ThoughtTree(run, "tot", opening(run.question), self.depth, self.branch, self.temperature)
        await tree.expand(tree.root)  # This generates one complete solution, which may pass the check.
        if verified := _find_verified_candidate(run):
            return verified
        search = Search(
            tree,
            self.require_verifier(run),
            self.beam,
            prune_threshold=LINEAR_SCALE.maybe if self.search == "dfs" else 0.0,
            max_expansions=ceil(self.nodes / self.branch) - 1,  # The root is already expanded.
        )
        solution = await search.solve(self.search)
        return _find_verified_candidate(run) or solution

    async def _solve_with_plan(self, run: Run) -> Solution:
        plan = await prepare_with_draft(run, lambda: self._choose_plan(run))
        messages = opening(run.question, after="" if plan is None else f"Follow this plan: {plan}")
        solutions = await run.map(
            lambda _: attempt(run, messages, temperature=self.temperature), range(self.samples)
        )
        if verified := find_verified(solutions):
            return verified
        if not is_self_judge(verifier := self.require_verifier(run)):
            return count_ballots(run, await score_ballots(run, verifier, solutions)).with_stop_reason("vote")
        best = await choose_solution(run, solutions, self.ballots, self.temperature)
        return best.with_stop_reason("vote")

    async def _choose_plan(self, run: Run) -> str | None:
        """Sample plans and return the one that wins the vote, or None if no plan was generated."""

        async def generate_plan(_: int) -> str:
            messages = opening(run.question, after=PLAN_INSTRUCTION)
            return await generate_auxiliary_text(
                run, messages, "Plan: first", temperature=self.temperature, purpose="plan"
            )

        texts = await run.map(generate_plan, range(count_calls_within_budget(run, self.samples)))
        plans = [text.removeprefix("Plan:").strip() for text in dict.fromkeys(texts) if text]
        if not plans:
            return None
        ballot_count = count_calls_within_budget(run, self.ballots)
        index, _ = await choose_text(
            run, "Plan", plans, "Which plan is best?", ballot_count, self.temperature
        )
        run.details["plan"] = plans[index]
        return plans[index]


def _find_verified_candidate(run: Run) -> Solution | None:
    """Return the run's first verified solution in call-path order, which does not depend on timing."""
    return find_verified(sorted(run.candidates, key=lambda solution: parse_path(solution.call)))
