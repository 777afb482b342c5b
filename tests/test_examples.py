"""The scripts in examples/ run as their first lines say."""

import runpy
import sys
from pathlib import Path

import pytest

from antmoot.backends.embeddings import LocalEncoder
from tests.support.scripted import HashingEmbedder
from tests.support.server import Server, get_prompt, make_tool_calls

EXAMPLES = Path(__file__).parents[1] / "examples"
ANSWERS = {"7 crates": "84", "make sugar": "B", "the lease": "Ben", "15% off": "68", "divided by 21": "87"}
CODE = "def is_leap(year):\n    return year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)"
WHOLE_REPLIES = {
    "charged twice": "Billing",
    "export button": "bug",
    "Acme": '{"number": "000123", "vendor": "Acme Ltd", "total": 1250.50, "due": "2027-03-03"}',
    "is_leap": f"Here it is:\n```python\n{CODE}\n```",
}
EXPECTED_OUTPUT = {
    "call_tools.py": ['get_stock({"sku": "A-100"})\n42 units are in stock.'],
    "extract_invoice.py": [
        "Invoice(number='000123', vendor='Acme Ltd', total=1250.5, due=datetime.date(",
        "/due: 0.",
    ],
    "label_tickets.py": ["March. -> billing", "nothing. -> bug"],
    "write_code.py": [CODE],
    "check_an_answer.py": ["87\ncalls: 1, stopped by: verified"],
    "compare_strategies.py": ["cot: 67% right", "sc[samples=5]: 67% right, calls a question: 5", "Too few"],
    "many_questions.py": ["7 crates? 84", "sugar? B", "lease? Ben"],
}


def make_reply(body):
    if (last_message := body["messages"][-1])["role"] == "tool":
        return f"{last_message['content']} units are in stock."
    if body.get("tools"):
        return make_tool_calls(("get_stock", {"sku": "A-100"}))
    if replies := [reply for words, reply in WHOLE_REPLIES.items() if words in get_prompt(body)]:
        return replies[0]
    return f"Answer: {next((answer for words, answer in ANSWERS.items() if words in get_prompt(body)), 7)}"


@pytest.fixture
def run_example(monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(LocalEncoder, "encode", HashingEmbedder.embed)

    def run(name, reply):
        monkeypatch.setattr(sys, "argv", [name, "ollama/qwen3"])
        with Server(reply) as server:
            monkeypatch.setenv("OLLAMA_BASE_URL", server.url)
            runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_example_prints_its_answers(run_example, name):
    output = run_example(name, make_reply)
    assert all(text in output for text in EXPECTED_OUTPUT[name]), output


def test_check_rejects_a_wrong_answer(run_example):
    assert run_example("check_an_answer.py", "Answer: 42").startswith("No answer passed the check.")
