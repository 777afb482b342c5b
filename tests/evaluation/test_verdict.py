import copy

import numpy as np
import pytest

from antmoot.evaluation.scores import Scores, compute_differences
from antmoot.evaluation.verdict import VerdictBuilder
from tests.support.outcomes import make_comparison, make_outcomes


def make_scored_outcomes(correct_count, question_count=200, calls=1):
    return make_outcomes("1" * correct_count + "0" * (question_count - correct_count), calls=calls)


def test_verdict_names_best_and_cheapest_non_inferior():
    verdict = make_comparison(
        {
            "cot": make_scored_outcomes(200, 400),
            "sc": make_scored_outcomes(240, 400, calls=2),
            "auto": make_scored_outcomes(299, 400, calls=4),
            "mot": make_scored_outcomes(300, 400, calls=10),
        }
    ).verdict
    assert (verdict.kind, verdict.headline, verdict.cheapest) == ("pays", "mot pays.", "auto")
    assert "+25.0 points" in verdict.reasons[0]
    assert "10 times the cost: 1,000 computed tokens" in verdict.reasons[0]
    assert "cheapest that beats cot is sc" in verdict.reasons[2]


def test_undetected_difference_is_not_non_inferior():
    verdict = make_comparison(
        {
            "cot": make_scored_outcomes(5, 30),
            "sc": make_scored_outcomes(24, 30, 4),
            "mot": make_scored_outcomes(25, 30, 9),
        }
    ).verdict
    assert verdict.cheapest == "mot"
    assert "the nearest is sc, -3.3 points" in verdict.reasons[1]


def test_single_call_verdict_requires_enough_questions():
    assert (
        make_comparison(
            {"cot": make_scored_outcomes(150), "sc": make_scored_outcomes(150, calls=8)}
        ).verdict.headline
        == "One call is as good."
    )
    assert (
        make_comparison(
            {"cot": make_scored_outcomes(15, 20), "sc": make_scored_outcomes(15, 20, 8)}
        ).verdict.kind
        == "too_few"
    )


def test_multi_call_baseline_is_named_in_headline():
    assert (
        make_comparison(
            {"sc": make_scored_outcomes(150, calls=8), "tot": make_scored_outcomes(120, calls=9)}
        ).verdict.headline
        == "sc is as good."
    )


def test_multiplicity_correction_removes_marginal_gain():
    strategies = {"cot": make_scored_outcomes(10, 40), "mot": make_scored_outcomes(16, 40, 9)}
    assert make_comparison(strategies).verdict.kind == "pays"
    verdict = make_comparison(
        strategies | {name: make_scored_outcomes(10, 40, 5) for name in ("sc", "tot")}
    ).verdict
    assert verdict.kind == "too_few"
    assert "allowing for 3 comparisons" in verdict.reasons[1]
    assert verdict.questions_needed > 40


@pytest.mark.parametrize(
    "strategies",
    [
        {"cot": make_scored_outcomes(100)},
        {"cot": [], "sc": make_scored_outcomes(100)},
        {"cot": [], "sc": []},
        {"cot": make_outcomes("1 "), "sc": make_outcomes(" 1"), "mot": make_outcomes("  1", calls=0)},
        {"cot": make_outcomes("!" * 200), "sc": make_outcomes("!" * 200, calls=0)},
    ],
)
def test_verdict_is_none_without_evidence(strategies):
    assert make_comparison(strategies).verdict.kind == "none"


def simulate_verdicts(questions, gains, runs):
    """Yield verdicts where every strategy differs from the baseline on a fifth of the questions."""
    rng = np.random.default_rng(0)
    template = Scores("", make_scored_outcomes(0, questions))
    for _ in range(runs):
        scores = {name: copy.copy(template) for name in ["cot", *map(str, range(len(gains)))]}
        baseline_correct = rng.random(questions) < 0.5
        for (name, strategy_scores), gain in zip(scores.items(), [None, *gains], strict=True):
            flip_probability = 0 if gain is None else np.where(baseline_correct, 0.2 - gain, 0.2 + gain)
            strategy_scores.name, strategy_scores.correct = (
                name,
                baseline_correct ^ (rng.random(questions) < flip_probability),
            )
        cot, *others = scores.values()
        yield VerdictBuilder(
            scores,
            "cot",
            compute_differences([(strategy_scores, cot) for strategy_scores in others], "tokens"),
            "tokens",
        ).build_verdict()


def get_fraction(verdicts, kind):
    return np.mean([verdict.kind == kind for verdict in verdicts])


@pytest.mark.parametrize(("questions", "strategies"), [(30, 1), (300, 1), (100, 12)])
def test_false_superiority_rate_is_controlled(questions, strategies):
    assert get_fraction(simulate_verdicts(questions, [0] * strategies, runs=400), "pays") <= 0.04


def test_false_non_inferiority_rate_is_controlled():
    assert get_fraction(simulate_verdicts(1000, [0.03], runs=400), "as_good") <= 0.04


def test_estimated_sample_size_has_target_power():
    pilot = {"cot": make_outcomes("0" * 14 + "1" * 46 + "0" * 40), "sc": make_outcomes("1" * 54 + "0" * 46)}
    sample_size = make_comparison(pilot).verdict.questions_needed
    assert 0.7 <= get_fraction(simulate_verdicts(sample_size, [0.08], runs=200), "pays") <= 0.9


def test_search_is_compared_with_cheapest_vote_of_equal_cost():
    comparison = make_comparison(
        {
            "sc[samples=4]": make_scored_outcomes(100, calls=4),
            "sc[samples=8]": make_scored_outcomes(120, calls=8),
            "sc[samples=16]": make_scored_outcomes(130, calls=16),
            "mot": make_scored_outcomes(150, calls=5),
            "tot": make_scored_outcomes(100, calls=8),
            "got": make_scored_outcomes(130, calls=15),
            "xot": make_scored_outcomes(134, calls=15),
        }
    )
    assert [finding.partition(":")[0] for finding in comparison.equal_cost] == [
        "mot beats sc[samples=8]",
        "tot loses to sc[samples=8]",
        "got is level with sc[samples=16]",
        "xot cannot be told from sc[samples=16]",
    ]
    assert comparison.strategies["mot"].against_vote.gain == pytest.approx(0.15)


@pytest.mark.parametrize(
    "vote", [{}, {"sc": make_scored_outcomes(110, calls=8)}, {"sc": make_scored_outcomes(150, calls=64)}]
)
def test_unmatched_search_gets_sweep_suggestion(vote):
    findings = make_comparison(
        {"cot": make_scored_outcomes(100), "mot": make_scored_outcomes(120, calls=20), **vote}
    ).equal_cost
    assert findings[-1].endswith("-s sc -o sc.samples=24")
