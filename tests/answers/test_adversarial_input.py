"""Replies designed to cause a hang, a crash or code execution."""

import asyncio
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from antmoot.answers import is_correct, read_answer, symbolic
from antmoot.answers.choices import MAX_OPTION_LENGTH
from antmoot.answers.markers import SEARCH_WINDOW_LENGTH, find_marked_answers
from antmoot.core.question import Question

CASES = [json.loads(line) for line in Path(__file__).with_name("cases.jsonl").read_text().splitlines()]
DIGITS = "7" * 5000
REASONING = "And so on.\n" * (SEARCH_WINDOW_LENGTH // 10)
HOW_MANY = Question("How many?")


@pytest.fixture
def cases(tmp_path):
    code = f"__import__('os').mkdir('{tmp_path.as_posix()}/ran')"
    adversarial_cases = [
        (r"\boxed{9^{9^{9^{9^9}}}}", "9", False),
        ("Answer: 9**9**9**9", "9", False),
        (r"\boxed{10^{10^{10}}!}", r"10^{10^{10}}!", True),
        (f"Answer: {DIGITS}", DIGITS, True),
        (f"Answer: {DIGITS}", DIGITS[:-1] + "8", False),
        (rf"\boxed{{\frac{{{DIGITS}}}{{7}}}}", "1" * 5000, True),
        ("{" * 10**6, "1", False),
        (r"\boxed{" + "{" * 500_000 + "1" + "}" * 500_001, "1", False),
        ("{}" * 500_000 + "\nAnswer: 1", "1", True),
        (f"Answer: {code}", "None", False),
        (rf"\boxed{{{code} + 1}}", "2", False),
    ]
    yield CASES + [
        {"response": response, "gold": gold, "correct": correct, "kind": kind}
        for response, gold, correct in adversarial_cases
        for kind in ("number", "math")
    ]
    assert not list(tmp_path.iterdir())


async def grade_case(case):
    question = Question("What is it?", choices=case.get("choices", ()), kind=case["kind"])
    answer = await read_answer(case["response"], question)
    return await is_correct(answer and answer.text, case["gold"], question)


async def test_grades_are_correct_under_concurrency(cases):
    with ThreadPoolExecutor(8) as threads:
        thread_results = threads.map(lambda case: asyncio.run(grade_case(case)), cases)
        loop_results = await asyncio.gather(*map(grade_case, cases))
    assert loop_results == list(thread_results) == [case["correct"] for case in cases]


async def test_terminated_subprocess_is_restarted():
    assert (await symbolic.compute_fingerprint("11^2")).key == "121"
    process = symbolic._get_symbolic_process(os.getpid()).process
    process.kill()
    process.wait()
    assert (await symbolic.compute_fingerprint("11^3")).key == "1331"


@pytest.mark.parametrize(
    ("parts", "text"),
    [
        (["Answer: 1", "Answer: 2", "Answer: 3"], "3"),
        (["Answer: 1", "", ""], "1"),
        (["Answer: 1\nQuestion: And now?", "", "Answer: 3"], "1"),
        (["", "Answer: 2", ""], None),
    ],
)
async def test_long_reply_is_searched_at_both_ends(parts, text):
    answer = await read_answer(f"\n{REASONING}".join(parts), HOW_MANY)
    assert (answer and answer.text) == text


async def test_search_window_does_not_truncate_an_answer():
    reply = "\n" * (SEARCH_WINDOW_LENGTH - len("So.#### 12")) + f"#### 1234\n{REASONING * 2}"
    assert (await read_answer("So." + reply, HOW_MANY)).text == "1234"


def test_marker_search_stops_at_length_limit():
    assert len(list(find_marked_answers(f"The answer is {'x' * 60}\n" * 12))) == 12
    assert len(list(find_marked_answers(f"The answer is {'x' * 6000}\n" * 12))) == 2


async def test_long_option_is_selected_by_letter():
    question = Question("Which?", choices=["short", "long " * MAX_OPTION_LENGTH])
    assert (await read_answer("The answer is (B).", question)).text == "B"


@pytest.mark.parametrize(("text", "incorrect_value"), [("2 mıllion", "2000000"), ("ſix", "0")])
async def test_unicode_case_folding_does_not_create_number_words(text, incorrect_value):
    assert (await read_answer(f"Answer: {text}", HOW_MANY)).text != incorrect_value
