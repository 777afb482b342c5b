"""The flags that declare a task, or that name the user's code."""

import csv
import json
import sys
from pathlib import Path

import pytest

from antmoot.cli import main
from antmoot.core.terminal import format_percent
from tests.support.arithmetic_questions import write_sum_questions
from tests.support.scripted import reply_in_sequence
from tests.support.server import HANG, Server, error_response, get_prompt, make_tool_calls

USER_MODULE = """
from antmoot import Strategy
from antmoot.reasoning.attempts import attempt

LIMIT = 3

def is_odd(answer): return int(answer) % 2 == 1
def get_parity(answer): return int(answer) % 2
def score(question, text): return 0.99 if "9" in text else 0.01
def raise_error(answer): raise KeyError("no such table")

class Repeat(Strategy):
    count: int = 1
    async def solve(self, run):
        return (await run.map(lambda _: attempt(run, temperature=0.7), range(self.count)))[0]

twice = Repeat(count=2)
"""
QUESTION = "How many eggs are left?"


@pytest.fixture
def server():
    with Server("Answer: 1000") as server:
        yield server


@pytest.fixture
def run_command(server, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("user_code.py").write_text(USER_MODULE)
    write_sum_questions(Path("sums.csv"), 1)

    def run_command(command_line, *extra_arguments):
        status = main([*command_line.split(), *extra_arguments, "-m", "mock", "--base-url", server.url])
        return status, *capsys.readouterr()

    yield run_command
    sys.modules.pop("user_code", None)


def read_answers():
    with Path("out/answers.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def split_lines(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_run_labels_rows_with_system_prompt_and_template(run_command, server):
    Path("tickets.csv").write_text("subject,body\nRefund,I paid twice\n")
    Path("system.txt").write_text("You triage tickets.\n")
    Path("labels.txt").write_text("Bug report\n\nBilling & Refunds\n")
    server.reply = "billing & refunds"
    command_line = "run tickets.csv -s cot --out out --system @system.txt --labels labels.txt --label other"
    status, _, err = run_command(command_line, "--template", "@@{subject}: {body}")
    assert (status, read_answers()[0]["answer"]) == (0, "Billing & Refunds")
    prompt = get_prompt(server.requests[0])
    assert all(
        text in prompt for text in ("You triage tickets.", "@Refund: I paid twice", "Bug report", "other")
    )
    assert all(text in err for text in ("subject", "body", "label"))


def test_ask_prints_confidence_of_schema_fields(run_command, server):
    Path("schema.json").write_text('{"type": "object", "properties": {"total": {"type": "number"}}}')
    server.reply = '{"total": 12.5}'
    status, out, _ = run_command("ask -s sc -o samples=2 --schema schema.json", "Extract: total 12.50")
    assert status == 0 and "12.5" in out
    assert any(line.startswith("Fields total ") for line in split_lines(out))


def test_ask_returns_label_as_spelled(run_command, server):
    server.reply = "BUG"
    _, out, _ = run_command("ask -s cot --label Bug --label Billing --json", "It crashes.")
    assert json.loads(out)["answer"] == "Bug"


def test_ask_offers_tools(run_command, server):
    function = {"name": "get_weather", "parameters": {"type": "object", "properties": {"city": {}}}}
    Path("tools.json").write_text(json.dumps([{"type": "function", "function": function}]))
    server.reply = make_tool_calls(("get_weather", {"city": "Oslo"}))
    status, out, _ = run_command("ask -s cot --tools tools.json", "Is it raining in Oslo?")
    assert status == 0 and "get_weather" in out and "Oslo" in out


def test_ask_prints_code_whole(run_command, server):
    code = "def is_even(n):\n\n    return n % 2 == 0"
    server.reply = f"Here it is.\n```python\n{code}\n```\nDone."
    assert f"\nAnswer\n{code}\n\n" in run_command("ask -s cot --kind code", "Write is_even.")[1]


@pytest.mark.parametrize("answer", ["72 km/h", "72 €", "72%"])
def test_ask_prints_unit(run_command, server, answer):
    server.reply = f"Divide.\nAnswer: {answer}"
    assert f"Answer {answer}" in split_lines(run_command("ask -s cot --kind number", "And then?")[1])


@pytest.mark.parametrize(
    ("fraction", "expected"), [(5 / 8, "63%"), (1 / 8, "13%"), (0.996, ">99%"), (1, "100%")]
)
def test_format_percent_rounds_like_pages(fraction, expected):
    assert format_percent(fraction) == expected


@pytest.mark.parametrize("command", ["ask", "run", "eval"])
@pytest.mark.parametrize(
    ("flag", "expected_answers"),
    [
        ("--check user_code:is_odd", "579"),
        ("--key user_code:get_parity", "579"),
        ("--verifier user_code:score", "9"),
    ],
)
def test_user_function_overrules_plain_vote(run_command, server, command, flag, expected_answers):
    server.reply = reply_in_sequence(*(f"Answer: {digit}" for digit in "22579"))
    arguments = [QUESTION, "--json"] if command == "ask" else ["sums.csv", "--out", "out"]
    status, out, _ = run_command(f"{command} -s sc -o samples=5 {flag}", *arguments)
    result = (
        json.loads(out) if command == "ask" else json.loads(Path("out/results.jsonl").read_text())["result"]
    )
    assert status == 0 and result["answer"] in expected_answers
    if command != "ask" and "--check" not in flag:
        assert flag.split()[1] in Path("out/run.json").read_text()


def test_check_error_stops_run(run_command, server):
    write_sum_questions(Path("sums.csv"), 5)
    status, _, err = run_command("run sums.csv -s cot --parallel 1 --check user_code:raise_error")
    assert (status, len(server.requests)) == (2, 1)
    assert "check raised KeyError on '1000': 'no such table'" in err.splitlines()[-1]


@pytest.mark.parametrize("flags", ["-s user_code:twice", "-s user_code:Repeat -o repeat.count=2"])
def test_ask_runs_user_strategy(run_command, server, flags):
    result = json.loads(run_command(f"ask --json {flags}", QUESTION)[1])
    assert (result["strategy"], len(server.requests)) == ("repeat", 2)


def test_eval_compares_user_strategy_with_sweep(run_command):
    _, out, _ = run_command(
        "eval sums.csv -s sc -s user_code:Repeat -s user_code:twice -o count=3 -o samples=1,2 --json"
    )
    call_counts = {name: metrics["calls"] for name, metrics in json.loads(out).items()}
    assert call_counts == {"sc[samples=1]": 1, "sc[samples=2]": 2, "repeat": 3, "user_code:twice": 3}


def test_serve_defaults_to_user_strategy(run_command, monkeypatch):
    configs = []

    async def run_server(engine, server_config, *_):
        configs.append(server_config)

    monkeypatch.setattr("antmoot.cli.serve._run_server", run_server)
    assert run_command("serve -s user_code:twice --reasoning-effort low -o sc.samples=3")[0] == 0
    [config] = configs
    default, sc = config.strategies[config.default], config.strategies["sc"]
    assert (default.count, default.reasoning_effort, sc.samples, sc.reasoning_effort) == (2, "low", 3, "low")


def test_eval_prints_label_tables(run_command, server):
    Path("tickets.csv").write_text("question,answer\nIt crashes.,[red]bug\nI paid twice.,billing\n")
    server.reply = "billing"
    _, out, err = run_command("eval tickets.csv -s cot --label [red]bug --label billing")
    assert {"[red]bug 1 0.0% -", "billing 1 100.0% 50.0%"} <= set(split_lines(out))
    assert "label" in err


def test_eval_grades_answer_with_its_unit(run_command, server):
    Path("lengths.csv").write_text(
        "question,answer\nHow long is the road?,15 km\nHow long is the pen?,15 cm\n"
    )
    server.reply = "Answer: 15 cm"
    assert (
        json.loads(run_command("eval lengths.csv -s cot --kind number --json")[1])["cot"]["accuracy"] == 0.5
    )


@pytest.mark.parametrize("command", ["ask Why?", "run sums.csv", "eval sums.csv"])
def test_reasoning_effort_reaches_server(run_command, server, command):
    run_command(f"{command} -s cot --reasoning-effort low")
    assert server.requests[0]["reasoning_effort"] == "low"


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("ask Why? --check user_code:missing", "cannot import"),
        ("ask Why? --key user_code:LIMIT", "not callable"),
        ("ask Why? -s user_code:is_odd", "subclass of Strategy"),
        ("ask Why? -s cot --verifier judge", "no option 'verifier'"),
        ("ask Why? --system @missing.txt", "--system @missing.txt cannot be read"),
        ("ask Why? --schema sums.csv", "not valid JSON"),
        ("ask Why? --schema nested.json", "nested.json"),
        ("ask Why? --labels nested.json", "nested.json"),
        ("run sums.csv --label a --kind code", "pass only one"),
        ("eval sums.csv -s user_code:Repeat -o cuont=2", "has the option 'cuont'"),
        ("ask Why? --label a --label b --choice c", "--choice cannot be combined"),
        ("eval sums.csv --precision 95", "precision"),
    ],
)
def test_invalid_flag_is_reported_before_any_request(run_command, server, command_line, message):
    Path("nested.json").write_text("[" * 400_000)
    status, _, err = run_command(command_line)
    assert (status, len(err.splitlines()), server.requests) == (2, 1, [])
    assert message in err


@pytest.mark.parametrize(
    "command_line",
    [
        "ask Why? --context lease.html --html lease.html",
        "ask Why? --context link.txt --html ./lease.html",
        "ask Why? --system @lease.html --html lease.html",
        "ask Why? --labels lease.html --html lease.html",
        "ask Why? -s fot -o knowledge=lease.html --html lease.html",
        "reproduce mot-shares -b mot-shares.txt --out .",
    ],
)
def test_output_does_not_overwrite_input(run_command, server, command_line):
    Path("lease.html").write_text("The lease.")
    for name in ("link.txt", "mot-shares.txt"):
        Path(name).hardlink_to("lease.html")
    status, _, err = run_command(command_line)
    assert (status, Path("lease.html").read_text(), server.requests) == (2, "The lease.", [])
    assert "would overwrite the input" in err


@pytest.mark.parametrize("command", ["ask Why?", "run sums.csv"])
@pytest.mark.parametrize(
    ("reply", "expected_text"),
    [
        (HANG, "no reply for"),
        (error_response(429, "slow down", headers={"Retry-After": "0.2"}), "slow down)"),
    ],
    ids=["hang", "rate limit"],
)
def test_stall_is_reported_on_piped_stderr(run_command, server, monkeypatch, command, reply, expected_text):
    monkeypatch.setattr("antmoot.batch.stalls.INITIAL_INTERVAL_SECONDS", 0.2)
    server.reply = reply
    lines = run_command(f"{command} -s cot --timeout 2")[2].splitlines()
    assert any(line.startswith("Waiting for the model") and expected_text in line for line in lines)
