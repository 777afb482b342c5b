from pydantic import Field

from antmoot.answers import vote
from antmoot.core.errors import ContextOverflowError
from antmoot.core.run import Run
from antmoot.core.solution import Solution
from antmoot.core.strategy import Strategy
from antmoot.reasoning.attempts import attempt
from antmoot.reasoning.prompts import build_merge_prompt
from antmoot.reasoning.selection import find_verified


class MoA(Strategy):
    """Mixture of Agents: layers of proposers each read the layer before, and an aggregator answers.

    Wang et al., arXiv 2406.04692.
    """

    layers: int = Field(default=3, ge=2, le=100)
    """The number of layers, including the aggregator. The authors' light variant has 2."""
    samples: int = Field(default=4, ge=1, le=256)
    """The number of proposers if there is one model. With several models, each is one proposer."""
    temperature: float = Field(default=0.7, ge=0, le=2)
    """The sampling temperature of the proposers."""

    async def solve(self, run: Run) -> Solution:
        has_several_models = len(run.pool) > 1
        proposers = list(run.pool) * (1 if has_several_models else self.samples)
        run.details["proposers"] = (
            "the pool" if has_several_models else f"{self.samples} samples of one model, not a mixture"
        )
        layer: list[Solution] = []
        try:
            for _ in range(self.layers - 1):
                layer = await self._generate_layer(run, proposers, layer)
                if verified := find_verified(layer):
                    return verified
            solution = await attempt(
                run, build_merge_prompt(run.question, layer), revising=True, purpose="aggregate"
            )
        except ContextOverflowError as error:
            if not layer:
                raise
            run.warnings.add(f"a layer exceeded the context window, so its solutions voted instead: {error}")
            return vote(layer).with_stop_reason("vote")
        return find_verified([solution]) or solution

    async def _generate_layer(
        self, run: Run, proposers: list[str], previous_layer: list[Solution]
    ) -> list[Solution]:
        messages = build_merge_prompt(run.question, previous_layer)
        purpose = "merge" if previous_layer else "solve"
        return await run.map(
            lambda model: attempt(
                run,
                messages,
                temperature=self.temperature,
                revising=bool(previous_layer),
                model=model,
                purpose=purpose,
            ),
            proposers,
        )
