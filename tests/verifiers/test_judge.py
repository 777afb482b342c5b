import pytest

from antmoot import ModelError, MoT
from tests.support.scripted import solve_with

QUESTION = "How many are left?"


@pytest.mark.parametrize(
    ("reply", "approval"),
    [("**Yes**, no error.", 1), ("There is no error. Yes", 1), ("no.", 0), ("I see no reason to say.", None)],
)
async def test_judge_reads_label_from_text(reply, approval):
    result = await solve_with(
        lambda request: reply if request.labels else "Answer: 1", QUESTION, MoT(verifier="judge")
    )
    assert {note.data["approval"] for note in result.trace.notes if note.kind == "validation"} == {approval}


@pytest.mark.parametrize(("strategy", "stop"), [("mot", "unanimous"), ("aco", "converged")])
async def test_search_continues_when_every_judge_call_fails(strategy, stop):
    def script(request):
        if request.labels:
            raise ModelError("refused")
        return "Answer: 1"

    result = await solve_with(script, QUESTION, strategy, verifier="judge")
    assert (result.answer, result.stop, result.warnings) == ("1", stop, ["a call failed: refused"])
