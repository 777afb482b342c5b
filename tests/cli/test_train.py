import json

import pytest

from antmoot.cli import main
from antmoot.core.usage import Usage
from antmoot.training.verifier import VerifierReport
from antmoot.training.verifier.metrics import MeanDifference, VerifierMetrics


def make_metrics(auc, gain):
    vote_gains = {4: MeanDifference(mean=gain, interval=(gain - 0.01, gain + 0.01))}
    return VerifierMetrics(auc_within_question=auc, auc_over_questions=None, vote_gains=vote_gains)


@pytest.mark.parametrize(("lower_bound", "is_warned"), [(0.02, False), (-0.02, True)])
def test_train_verifier_prints_head_beside_signals(monkeypatch, capsys, lower_bound, is_warned):
    report = VerifierReport(
        trained_on=80,
        held_out=20,
        skipped_count=0,
        usage=Usage(),
        head=make_metrics(0.8, 0.05),
        prefix_head=make_metrics(0.6, 0.02),
        signals=make_metrics(0.7, 0.03),
        auc_gain=MeanDifference(mean=0.1, interval=(lower_bound, 0.2)),
    )
    calls = []

    def train_verifier(source, options, **keywords):
        calls.append((source, options.samples, keywords["out"].name, keywords["system"]))
        return report

    monkeypatch.setattr("antmoot.training.verifier.train_verifier", train_verifier)
    arguments = ["train", "verifier", "rows.csv", "--out", "head", "-o", "samples=4", "--system", "Be brief."]
    assert main(arguments) == 0
    out, err = capsys.readouterr()
    assert calls == [("rows.csv", 4, "head", "Be brief.")]
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert {"head 0.800 - +5.0 (+4.0 to +6.0)", "free signals 0.700 - +3.0 (+2.0 to +4.0)"} <= set(lines)
    assert ("does not beat the free signals" in err) == is_warned
    assert main([*arguments, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["head"]["auc_within_question"] == 0.8
