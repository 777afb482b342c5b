import json
import weakref

import pytest

from antmoot.core.errors import InputError
from antmoot.core.usage import Price, Usage
from tests.support.outcomes import PRICE, make_comparison, make_outcomes


def test_comparison_json_has_per_question_means():
    comparison = make_comparison(
        {"cot": make_outcomes("1100"), "sc[samples=4]": make_outcomes("1110", calls=4, price=PRICE)}
    )
    document = json.loads(json.dumps(comparison.dump_metrics()))
    assert list(document) == ["cot", "sc[samples=4]"]
    expected = {
        "questions": 4,
        "accuracy": 0.75,
        "seconds": 2,
        "calls": 4,
        "prompt_tokens": 400,
        "cached_tokens": 160,
        "completion_tokens": 160,
        "cost": 0.00072,
        "efficiency": 0.75 / 0.00072,
    }
    assert {key: document["sc[samples=4]"][key] for key in expected} == pytest.approx(expected)
    assert document["sc[samples=4]"]["interval"] == pytest.approx([0.3006, 0.9544], abs=1e-4)
    assert document["cot"]["cost"] is document["cot"]["efficiency"] is document["cot"]["f1"] is None


def test_unpriced_row_makes_cost_unknown():
    metrics = make_comparison({"cot": make_outcomes("1 ", price=PRICE) + make_outcomes(" 1")}).strategies[
        "cot"
    ]
    assert metrics.cost is None


def test_failed_row_is_incorrect_and_charged():
    rows = make_outcomes("1!", correct=True, exact_match=1, f1=0.8) + make_outcomes("  !")
    comparison = make_comparison({"cot": rows})
    metrics = comparison.strategies["cot"]
    assert (metrics.questions, metrics.failed, metrics.calls) == (3, 2, 1)
    assert [metrics.accuracy, metrics.exact_match, metrics.f1] == pytest.approx([1 / 3, 1 / 3, 0.8 / 3])
    assert "cot 2" in comparison.warnings[0]


def test_stopped_run_is_paired_and_reports_missing_rows():
    comparison = make_comparison(
        {"cot": make_outcomes("110000"), "sc": make_outcomes("11", calls=4)[::-1], "mot": []}, planned=8
    )
    cot, sc, mot = comparison.strategies.values()
    assert (cot.missing, sc.missing, mot.missing) == (2, 6, 8)
    assert sc.accuracy > cot.accuracy
    assert (sc.difference.questions, sc.difference.gain, sc.frontier) == (2, 0, False)
    assert mot.accuracy is mot.difference is mot.calls is None
    assert "cot 2, sc 6, mot 8" in comparison.warnings[0]


def test_outcomes_are_paired_by_index():
    difference = (
        make_comparison({"cot": make_outcomes("1 001"), "sc": make_outcomes("01111")[::-1]})
        .strategies["sc"]
        .difference
    )
    assert (difference.questions, difference.wins, difference.losses) == (4, 2, 1)


def test_compare_does_not_retain_outcomes():
    references = []

    def iter_outcomes():
        for index in range(20):
            outcome = make_outcomes("1", index=index)[0]
            assert sum(reference() is not None for reference in references) <= 1
            references.append(weakref.ref(outcome))
            yield outcome

    assert make_comparison({"cot": iter_outcomes()}).strategies["cot"].questions == 20


def test_baseline_defaults_to_cot_or_first():
    rows = make_outcomes("1")
    assert make_comparison({"sc": rows, "cot": rows}).baseline == "cot"
    assert make_comparison({"sc": rows, "mot": rows}).baseline == "sc"
    assert make_comparison({"sc": rows, "cot": rows}, baseline="sc").baseline == "sc"
    with pytest.raises(InputError, match="'tot' is not among the strategies: sc"):
        make_comparison({"sc": rows}, baseline="tot")


def test_duplicate_row_is_rejected():
    with pytest.raises(InputError, match="more than one outcome"):
        make_comparison({"cot": make_outcomes("1") * 2})


def test_frontier_keeps_ties_and_drops_dominated():
    strategies = {
        "cot": make_outcomes("1000"),
        "twin": make_outcomes("0100"),
        "costlier": make_outcomes("1000", calls=2),
        "best": make_outcomes("1110", calls=4),
        "worse": make_outcomes("1100", calls=4),
    }
    assert [name for name, row in make_comparison(strategies).strategies.items() if row.frontier] == [
        "cot",
        "twin",
        "best",
    ]


@pytest.mark.parametrize(
    ("large", "small", "unit", "on_frontier"),
    [
        (Price(50, 50), Price(1, 1), "dollars", True),
        (Price(50, 50), None, "tokens", False),
        (Price(0, 0), Price(0, 0), "tokens", False),
    ],
)
def test_cost_unit_is_dollars_only_if_all_are_priced(large, small, unit, on_frontier):
    comparison = make_comparison(
        {"cot": make_outcomes("10", price=large), "moa": make_outcomes("10", calls=3, price=small)}
    )
    assert (comparison.cost_unit, comparison.strategies["moa"].frontier) == (unit, on_frontier)


def test_estimated_usage_adds_warning():
    assert (
        "estimated: cot"
        in make_comparison({"cot": make_outcomes("1", usage=Usage(calls=1, estimated=True))}).warnings[0]
    )
