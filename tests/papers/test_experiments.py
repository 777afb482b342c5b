import pytest

from antmoot import Config
from antmoot.papers.experiments import EXPERIMENTS


@pytest.mark.parametrize("benchmark", ["gsm8k", "math"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, "judge"), ({"mot.verifier": "signals", "aco.verifier": "signals"}, "signals")],
)
def test_variants_use_the_judge_unless_overridden(benchmark, options, expected):
    verifiers = {
        strategy.verifier
        for experiment in EXPERIMENTS.values()
        for variant in experiment.variants
        if variant.strategy in ("mot", "aco")
        for strategy in variant.build_strategies(benchmark, options, Config()).values()
    }
    assert verifiers == {expected}
