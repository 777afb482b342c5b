import json

import pytest

from antmoot.cli import main
from tests.support.arithmetic_questions import make_solution, parse_number, write_sum_questions
from tests.support.server import Server, error_response, get_prompt


@pytest.fixture
def server():
    with Server(lambda body: make_solution(get_prompt(body))) as server:
        yield server


@pytest.fixture
def run_command(server, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_sum_questions(tmp_path / "sums.csv", 6)

    def run_command(command_line, *extra_arguments):
        status = main([*command_line.split(), *extra_arguments, "-m", "mock", "--base-url", server.url])
        return status, *capsys.readouterr()

    return run_command


def test_eval_prints_one_json_object_per_strategy(run_command, server):
    status, out, _ = run_command("eval sums.csv -s cot -s sc -o sc.samples=1,4 --rows 1:5 --json")
    document = json.loads(out)
    assert (status, list(document)) == (0, ["cot", "sc[samples=1]", "sc[samples=4]"])
    sc = document["sc[samples=4]"]
    assert (sc["questions"], sc["accuracy"], sc["calls"], sc["cost"]) == (4, 1, 4, None)
    assert sc["interval"][0] < 1
    assert sc["seconds"] > 0
    assert 4 * (sc["prompt_tokens"] + document["cot"]["prompt_tokens"]) == server.usage.prompt_tokens


def test_eval_prints_table_and_report_path(run_command):
    _, out, err = run_command("eval sums.csv -s cot --out here")
    assert "100.0%" in out
    assert "report.html" in err


def test_eval_reports_exhausted_total_budget(run_command, server):
    status, out, err = run_command("eval sums.csv -s cot --max-total-tokens 700 --json")
    assert status == 1
    assert 0 < json.loads(out)["cot"]["questions"] < 6
    assert "unfinished because the max-total-tokens cap was reached" in err
    assert server.usage.tokens <= 700


def test_run_counts_failed_rows(run_command, server):
    server.reply = lambda body: (
        error_response(400) if parse_number(get_prompt(body)) == 2 else make_solution(get_prompt(body))
    )
    status, out, err = run_command("run sums.csv -s cot --json")
    assert (status, json.loads(out)["questions"], json.loads(out)["failed"]) == (1, 6, 1)
    assert "1 of 6 answers failed" in err


def test_eval_reports_unreachable_server_in_one_line(run_command, server):
    server.__exit__()
    status, out, err = run_command("eval sums.csv -s cot --json")
    assert status == 1 and "cannot reach" in json.loads(out)["error"]
    assert err.splitlines()[-1] == f"antmoot: {json.loads(out)['error']}"


def test_ask_replays_run_directory(run_command, server):
    run_command("run sums.csv -s cot --out first")
    _, out, _ = run_command("ask -s cot --replay first --json", "What is 3 plus 1000?")
    result = json.loads(out)
    assert (result["answer"], result["trace"]["calls"][0]["replayed"]) == ("1003", True)
    assert len(server.requests) == 6


def test_eval_shows_progress_on_terminal(run_command, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    _, out, err = run_command("eval sums.csv -s cot --json")
    assert json.loads(out)
    assert all(fragment in err for fragment in ("6/6", "tokens", "left", "cot 100%"))


@pytest.mark.parametrize(
    "flags", ["--rows 5", "--out sums.csv", "--out .", "--replay nowhere", "--max-total-cost 0", "-o depth=1"]
)
def test_eval_rejects_invalid_flags_before_any_request(run_command, server, flags):
    status, _, err = run_command(f"eval sums.csv -s cot {flags}")
    assert (status, len(err.splitlines()), server.requests) == (2, 1, [])
