from pydantic import Field

from antmoot.core.run import Run
from antmoot.core.solution import Solution
from antmoot.reasoning.attempts import attempt, suppress_model_error
from antmoot.reasoning.prompts import Messages, build_merge_prompt, build_refine_prompt, opening
from antmoot.reasoning.selection import find_verified, score_solution
from antmoot.verifiers.judge import JudgeVerifier
from antmoot.verifiers.option import VerifiedStrategy


class GoT(VerifiedStrategy):
    """Graph of Thoughts: draft solutions, merge the best, and refine the best of those.

    Besta et al., arXiv 2308.09687.
    """

    drafts: int = Field(default=3, ge=1, le=256)
    """The number of initial solutions to sample. The authors use 5."""
    keep: int = Field(default=2, ge=1)
    """The number of top-scoring drafts to merge. The authors use 3."""
    merges: int = Field(default=2, ge=0, le=256)
    """The number of merged solutions to sample. The authors use 5."""
    refinements: int = Field(default=2, ge=0, le=256)
    """The number of refinements of the best solution to sample. The authors use 10."""
    ratings: int = Field(default=1, ge=1, le=100)
    """The number of ratings of each solution. The authors use 3. A backend with label probabilities
    needs only one."""
    temperature: float = Field(default=1.0, ge=0, le=2)
    """The sampling temperature of solutions and of repeated ratings."""

    def create_judge(self) -> JudgeVerifier:
        return JudgeVerifier(ballot_count=self.ratings, temperature=self.temperature)

    async def solve(self, run: Run) -> Solution:
        drafts = await self._generate_and_rank(run, [], opening(run.question), self.drafts, "solve")
        top_drafts = drafts[: self.keep]
        merge_prompt = build_merge_prompt(run.question, top_drafts)
        best, *_ = await self._generate_and_rank(run, top_drafts, merge_prompt, self.merges, "merge")
        refine_prompt = build_refine_prompt(run.question, best)
        refined = await self._generate_and_rank(run, [best], refine_prompt, self.refinements, "refine")
        return find_verified(refined) or refined[0]

    async def _generate_and_rank(
        self, run: Run, parents: list[Solution], messages: Messages, count: int, purpose: str
    ) -> list[Solution]:
        """Apply one graph operation, and return the parents and their new children, best first."""
        if find_verified(parents):
            return parents
        generation = run.map(
            lambda _: attempt(
                run, messages, temperature=self.temperature, revising=bool(parents), purpose=purpose
            ),
            range(count),
        )
        children = (await suppress_model_error(run, generation) or []) if parents else await generation
        if verified := find_verified(children):
            return [verified]
        verifier = self.require_verifier(run)

        async def attach_score(solution: Solution) -> Solution:
            return solution.with_confidence(await score_solution(run, verifier, solution))

        parent_texts = {parent.reasoning for parent in parents}
        new_children = {child.reasoning: child for child in children if child.reasoning not in parent_texts}
        ranked = [*parents, *await run.map(attach_score, new_children.values())]
        ranked.sort(key=lambda solution: (solution.is_valid, solution.confidence), reverse=True)
        run.note("ranking", after=purpose, scores={solution.call: solution.confidence for solution in ranked})
        return ranked
