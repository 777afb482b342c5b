"""Adaptive-Consistency on the samples that `auto` draws."""

from antmoot import Adaptive
from antmoot.answers import vote
from antmoot.reasoning.selection import sample_until
from antmoot.strategies.auto.methods import run_method


class PairedAdaptive(Adaptive):
    """`adaptive` with the seeds of `auto`: one recording serves both, and they differ less by chance."""

    async def solve(self, run):
        async def draw_sample(index):
            return (await run_method(run, "sample", run.pool[0], repetition=index)).solution

        return vote(await sample_until(run, draw_sample, self.samples, self._count_required_samples))
