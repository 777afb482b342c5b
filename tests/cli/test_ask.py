import json
import os
import signal
import subprocess
import sys
import threading

import pytest

from antmoot.cli import main
from antmoot.strategies import get_strategy_class
from tests.support.interrupts import INTERRUPTIBLE_PYTHON_ARGUMENTS
from tests.support.real_model import SMALL_MODEL, needs_llama
from tests.support.server import HANG, Server, get_prompt

QUESTION = "A box holds 6 eggs. How many are in 7 boxes?"
COMMAND = [sys.executable, "-m", "antmoot"]
TIMEOUT_SECONDS = 60


@pytest.fixture
def server():
    with Server("6 * 7 = 42.\nAnswer: 42") as server:
        yield server


def build_ask_arguments(server, *arguments, question=QUESTION):
    return ["ask", question, "--base-url", server.url, "-s", "cot", *arguments]


def test_ask_prints_reasoning_answer_stop_reason_and_cost(server, capsys):
    assert main(build_ask_arguments(server, "-s", "sc", "-o", "sc.samples=3")) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[0] == "6 * 7 = 42."
    assert lines[3:6] == ["Answer 42", "Confidence 100% (uncalibrated)", "Stopped the vote decided"]
    assert lines[6].startswith(f"Cost 3 calls, {server.usage.prompt_tokens} prompt tokens")


def test_ask_reads_stdin_with_choices_and_context(server, tmp_path):
    (tmp_path / "notes.txt").write_text("Crème is French.", "utf-8-sig")
    server.reply = "Answer: B"
    arguments = ["--choice", "tea", "--choice", "crème", "--context", str(tmp_path / "notes.txt"), "--json"]
    process = subprocess.run(
        COMMAND + build_ask_arguments(server, *arguments, question="-"), input=b"Which?", capture_output=True
    )
    result = json.loads(process.stdout)
    assert (process.returncode, process.stderr, result["answer"], result["usage"]["cost"]) == (
        0,
        b"",
        "B",
        None,
    )
    assert "Crème is French.\n\nWhich?\nA. tea\nB. crème" in get_prompt(server.requests[0])


def test_ask_escapes_control_characters(server, capsys):
    server.reply = "\x1b]0;title\x07[bold]\rAnswer: 42"
    main(build_ask_arguments(server))
    assert r"\x1b]0;title\x07[bold]\r" in capsys.readouterr().out


def test_ask_does_not_print_withheld_answer(server, capsys):
    assert main(build_ask_arguments(server, "-s", "auto", "-o", "min_confidence=1", "-o", "attempts=1")) == 1
    out = capsys.readouterr().out
    assert out.split()[:2] == ["Answer", "withheld"] and "Answer: 42" not in out


def test_ask_exits_with_1_without_answer(server, capsys):
    server.reply = "I cannot say."
    assert main(build_ask_arguments(server, "--json")) == 1
    assert json.loads(capsys.readouterr().out)["stop"] == "no_answer"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["  "], 2, "the question is empty"),
        (["x" * 1_000_001], 2, "too long"),
        (["\udcff"], 2, "UTF-8"),
        ([], 2, "Missing argument"),
        ([QUESTION, "--frob"], 2, "--frob"),
        ([QUESTION, "-m", "gpt5"], 2, "unknown model 'gpt5'"),
        ([QUESTION, "-s", "best"], 2, "unknown strategy 'best'"),
        ([QUESTION, "-s", "sc", "-o", "sample=3"], 2, "try samples"),
        ([QUESTION, "-s", "sc", "-o", "samples=0"], 2, "sc: samples"),
        ([QUESTION, "-o", "rounds"], 2, "KEY=VALUE"),
        ([QUESTION, "--max-calls", "0"], 2, "greater than 0"),
        ([QUESTION, "-m", "openai/gpt-6-luna"], 2, "OPENAI_API_KEY"),
        pytest.param([QUESTION, "-m", "missing.gguf"], 2, "no model at", marks=needs_llama),
        pytest.param([QUESTION, "-m", "damaged.gguf"], 1, "damaged.gguf is damaged", marks=needs_llama),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_ask_reports_invalid_input_as_one_line_and_one_document(
    arguments, status, message, capfd, monkeypatch, tmp_path
):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "damaged.gguf").write_bytes(b"GGUF\x03\0\0\0" + bytes(range(256)))
    assert main(["ask", *arguments, "--json"]) == status
    out, err = capfd.readouterr()
    assert message in err and err.count("\n") == 1
    assert message in json.loads(out)["error"]


def test_ask_reports_unreachable_server_in_one_line(capsys):
    with Server() as server:
        pass
    assert main(build_ask_arguments(server, "-m", "mock", "-s", "sc")) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert server.url in line


def test_ask_names_missing_extra():
    program = "import sys; sys.modules['llama_cpp'] = None; from antmoot.cli import main; sys.exit(main())"
    process = subprocess.run([sys.executable, "-c", program, "ask", QUESTION], capture_output=True, text=True)
    [line] = process.stderr.splitlines()
    assert process.returncode == 1 and "[local]" in line


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
def test_ask_reports_sigint_in_one_line(server):
    request_received = threading.Event()

    def hang_request(_body):
        request_received.set()
        return HANG

    server.reply = hang_request
    command = [sys.executable, *INTERRUPTIBLE_PYTHON_ARGUMENTS, *build_ask_arguments(server)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert request_received.wait(TIMEOUT_SECONDS)
            process.send_signal(signal.SIGINT)
            _, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
        finally:
            process.kill()
    assert (stderr, process.returncode) == ("antmoot: interrupted\n", 130)


def test_help_imports_no_heavy_modules():
    program = (
        "import sys; from antmoot.cli import main; main(['--help']); print(*sys.modules, file=sys.stderr)"
    )
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "ask" in process.stdout
    assert not {"pydantic", "numpy", "openai", "rich"} & set(process.stderr.split())


def test_stdout_is_utf8_in_any_locale():
    process = subprocess.run(
        [*COMMAND, "strategies", "mot"], capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    assert "(τ)" in process.stdout.decode()


@pytest.mark.parametrize(
    ("prefix", "expected_names"), [("ask -s a", "aco adaptive auto"), ("reproduce mot-s", "mot-shares")]
)
def test_shell_completion_lists_names(prefix, expected_names):
    completion_variables = {"COMP_WORDS": f"antmoot {prefix}", "COMP_CWORD": str(len(prefix.split()))}
    env = os.environ | completion_variables | {"_ANTMOOT_COMPLETE": "complete_bash"}
    assert (
        subprocess.run(COMMAND, capture_output=True, text=True, env=env).stdout.split()
        == expected_names.split()
    )


def test_strategies_command_lists_strategies_and_options(capsys):
    assert main(["strategies"]) == main(["strategies", "sc"]) == 0
    out = capsys.readouterr().out
    assert "Mixture-of-Trees" in out
    assert f"samples=8\n    {get_strategy_class('sc').model_fields['samples'].description}\n" in out


@needs_llama
@pytest.mark.parametrize(
    "strategy",
    [["mot", "--verifier=judge"], ["aco", "--verifier=judge", "-o", "iterations=1", "-o", "depth=2"]],
    ids=lambda s: s[0],
)
def test_ask_runs_paper_strategies_on_real_model(strategy, capsys):
    assert (
        main(["ask", QUESTION, "-m", SMALL_MODEL, "--json", "-o", "reply_tokens=100", "-s", *strategy]) == 0
    )
    result = json.loads(capsys.readouterr().out)
    assert result["answer"] and result["usage"]["cached_tokens"] > result["usage"]["prompt_tokens"] / 2
    assert any(call["labels"] for call in result["trace"]["calls"])
