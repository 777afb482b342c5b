import json
from pathlib import Path

import pytest

from antmoot.answers import is_correct, read_answer
from antmoot.core.question import Question

LINES = Path(__file__).with_name("reply_cases.jsonl").read_text(encoding="utf-8").splitlines()
CASES = [json.loads(line) for line in LINES]


@pytest.mark.parametrize("case", CASES, ids=[case["topic"][:40] for case in CASES])
async def test_reply_to_undeclared_question_is_graded(case):
    question = Question(case["question"], choices=case.get("choices", ()))
    answer = await read_answer(case["reply"], question)
    assert await is_correct(answer and answer.text_with_unit, case["gold"], question) is case["correct"], (
        answer
    )
