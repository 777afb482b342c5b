import csv
import json
import shutil

import pytest
from typer.testing import CliRunner

import antmoot
from antmoot.cli.train import train
from antmoot.strategies.auto import Auto
from tests.support.fake_experts import make_questions, make_reply
from tests.support.server import Server, get_prompt

CONFIG = """
[models."<small>"]
model = "small"
base_url = "{url}"
input_price = 0.1
output_price = 0.1
[models.large]
model = "large"
base_url = "{url}"
input_price = 5
output_price = 5
[models.chef]
model = "chef-1"
base_url = "{url}"
input_price = 1
output_price = 1
[embeddings]
model = "vectors"
base_url = "{url}"
[[experts]]
role = "Farmer"
model = "<small>"
[[experts]]
role = "Cook"
model = "chef"
"""


def test_train_gate_command_writes_gate_that_works_without_collection(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with (tmp_path / "questions.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["question", "answer"], *(row.values() for row in make_questions(20))])
    question, models = make_questions(30)[-1]["question"], ["<small>", "large"]
    command = "gate questions.csv --out gate -m <small> -m large --config models.toml"
    command += " -o depth=1 -o branch=1 -o auto.samples=1"

    def make_response(body):
        return make_reply(get_prompt(body), 0.9 if body["model"] == "large" else 0.6, body["model"])

    with Server(make_response, models=("small", "large", "chef-1", "chef-2")) as server:
        (tmp_path / "models.toml").write_text(CONFIG.format(url=server.url))
        first_run = CliRunner().invoke(train, command, catch_exceptions=False)
        assert "mot, on 20 questions" in first_run.stderr
        assert all(text in first_run.stdout for text in ("<small> alone", "calibration error", "similarity"))
        manifest = json.loads((tmp_path / "gate/gate.json").read_text())
        assert manifest["mot"]["options"] == {"depth": 1, "branch": 1}
        request_count = len(server.requests)
        resumed_report = json.loads(
            CliRunner().invoke(train, f"{command} --json", catch_exceptions=False).stdout
        )
        assert resumed_report["spent"]["calls"] == len(server.requests) == request_count
        assert resumed_report == json.loads((tmp_path / "gate/report.json").read_text())

        page = (tmp_path / "gate/report.html").read_text("utf-8")
        assert (page.count("<svg"), "<small>" in page, "&lt;small&gt; alone" in page) == (5, False, True)

        shutil.rmtree("gate/collection")
        settings = {"model": models, "config": "models.toml"}
        assert antmoot.solve(question, Auto(gate="gate"), **settings).details["calibrated"]
        assert antmoot.solve(question, antmoot.MoT(gate="gate"), **settings).details["gate"] == "network"
        with pytest.raises(antmoot.InputError, match=r"needs <small> \(small\) where this run has large"):
            antmoot.solve(question, Auto(gate="gate"), model=models[::-1], config="models.toml")
        (tmp_path / "models.toml").write_text(CONFIG.format(url=server.url).replace("chef-1", "chef-2"))
        with pytest.raises(antmoot.InputError, match=r"needs chef \(chef-1\) where .* chef \(chef-2\)"):
            antmoot.solve(question, antmoot.MoT(gate="gate"), **settings)
