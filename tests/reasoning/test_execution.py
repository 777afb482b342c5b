import pytest

from antmoot import SC, Budget, Question
from antmoot.answers import read_answer
from tests.support.scripted import ScriptedModel, get_last_prompt, get_purposes, reply_in_sequence, solve_with

QUESTION = Question("Write is_leap(year) in Python.", kind="code")
INPUTS = "```python\nis_leap(1900)\nprint(is_leap(2000))\nassert is_leap(2023) is False\n```"
WRONG = "def is_leap(year):\n    return year % 4 == 0"
CORRECT = [
    "def is_leap(year):\n    return year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)",
    "def is_leap(y):\n    return y % 400 == 0 if y % 100 == 0 else y % 4 == 0\n\nprint(is_leap(4))",
    "def leap_year(y):\n    return (y % 4, y % 100 == 0) == (0, False) or y % 400 == 0",
]


def fence(code):
    return f"Here it is:\n```python\n{code}\n```\nIt follows the calendar."


@pytest.mark.parametrize(
    "reply",
    [
        WRONG,
        fence(WRONG),
        f"```python\n{WRONG}",
        f"Here it is:\n\n{WRONG}\n\nIt is a simple rule.",
        fence(WRONG) + "\n```python\n" + "print(is_leap(2000))\n" * 9 + "```",
        fence("def is_leap(year):\n    return 'a longer draft that is corrected below'")
        + "\n"
        + fence(WRONG),
    ],
)
async def test_code_is_extracted_without_fence_or_prose(reply):
    assert (await read_answer(reply, QUESTION)).text == WRONG


async def test_code_in_another_language_is_extracted():
    assert (await read_answer("```sql\nSELECT a\nFROM t;\n```\nDone.", QUESTION)).text == "SELECT a\nFROM t;"


async def test_code_with_equal_outputs_votes_together():
    script = reply_in_sequence(INPUTS, *map(fence, [WRONG, WRONG, *CORRECT]))
    result = await solve_with(script, QUESTION, SC(samples=5))
    assert (result.answer, result.confidence) == (CORRECT[0], 0.6)
    assert get_purposes(result) == ["inputs", *["solve"] * 5]


async def test_prefilled_inputs_end_with_their_code_block():
    inputs = INPUTS.removeprefix("```python\n") + "\nThese cover the edge cases."
    model = ScriptedModel(reply_in_sequence(inputs, *map(fence, [WRONG, *CORRECT[:2]])), prefills=True)
    result = await solve_with(model, QUESTION, SC(samples=3))
    call = result.trace.calls[0]
    assert (call.prefill, call.text.splitlines()[-1]) == ("```python\n", "assert is_leap(2023) is False")
    assert result.answer == CORRECT[0]


async def test_failing_programs_do_not_agree():
    failures = [f"def is_leap(year):\n    return missing_{index}" for index in range(3)]
    script = reply_in_sequence(INPUTS, *map(fence, [*failures, *CORRECT[:2]]))
    assert (await solve_with(script, QUESTION, SC(samples=5))).answer == CORRECT[0]


@pytest.mark.parametrize(("strategy", "budget"), [("cot", None), ("sc", Budget(calls=1))])
async def test_single_attempt_requests_no_inputs(strategy, budget):
    result = await solve_with(lambda _: fence(WRONG), QUESTION, strategy, budget=budget)
    assert (result.answer, get_purposes(result)) == (WRONG, ["solve"])


@pytest.mark.parametrize("strategy", ["adaptive", "auto"])
async def test_check_message_reaches_the_next_attempt(strategy):
    def check(code):
        assert "400" in code, "is_leap(1900) must be False"
        return True

    def script(request):
        prompt = get_last_prompt(request)
        return fence(CORRECT[0] if "is_leap(1900) must be False" in prompt and WRONG in prompt else WRONG)

    model = ScriptedModel(script)
    result = await solve_with(model, QUESTION, strategy, check=check)
    assert (result.answer, result.verified, len(model.requests)) == (CORRECT[0], True, 2)
