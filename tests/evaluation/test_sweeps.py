import pytest

from antmoot import SC, CoT, InputError, sweep
from antmoot.evaluation.sweeps import name_strategies


def test_sweep_names_include_only_swept_options():
    strategies = sweep(["cot", "SC", "sc"], {"samples": "1, 4,4", "sc.temperature": "1", "reply_tokens": 99})
    assert strategies == {
        "cot": CoT(reply_tokens=99),
        "sc[samples=1]": SC(samples=1, temperature=1, reply_tokens=99),
        "sc[samples=4]": SC(samples=4, temperature=1, reply_tokens=99),
    }


def test_sweep_takes_product_and_scoped_option_wins():
    strategies = sweep(["sc"], {"sc.samples": [1, 2], "samples": 9, "temperature": "0.5,1"})
    assert sorted((strategy.samples, strategy.temperature) for strategy in strategies.values()) == [
        (1, 0.5),
        (1, 1),
        (2, 0.5),
        (2, 1),
    ]


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (["cot", "sc"], {"sample": "1"}, "none of cot, sc has the option 'sample'"),
        (["sc"], {"sample": "1"}, "try samples"),
        (["cot", "sc"], {"cot.samples": "1"}, "cot has no option"),
        (["cot"], {"sc.samples": "1"}, "not among the strategies"),
        (["sc"], {"samples": "1,,2"}, "samples"),
        (["sc"], {"samples": range(1, 1000), "reply_tokens": range(1, 1000)}, "combinations"),
    ],
)
def test_sweep_rejects_invalid_options(names, options, message):
    with pytest.raises(InputError, match=message):
        sweep(names, options)


def test_name_strategies_uses_differing_options():
    strategies = ["cot", SC(samples=2, temperature=1), SC(temperature=1)]
    assert list(name_strategies(strategies)) == ["cot", "sc[samples=2]", "sc[samples=8]"]
    assert name_strategies({"mine": "cot"}) == {"mine": CoT()}
    assert list(name_strategies(SC())) == list(name_strategies("sc")) == ["sc"]
