from antmoot import FoT, Reply, Usage
from tests.support.scripted import (
    ScriptedModel,
    get_last_prompt,
    get_purposes,
    get_reviewed_text,
    reply_in_sequence,
    solve_with,
)

QUESTION = "How many legs have 3 cats?"


def make_model(drafts, rewrite="Answer: 12", judge="1"):
    """Return a model whose judge accepts only the answer 12."""
    draft = reply_in_sequence(*(f"Answer: {number}" for number in drafts))

    def script(request):
        if request.labels:
            return judge if "1" in request.labels else "Yes" if "12" in get_reviewed_text(request) else "No"
        if "first mistake" in get_last_prompt(request):
            return "A cat has four legs."
        return rewrite if "mend" in get_last_prompt(request) else draft(request)

    return ScriptedModel(script)


async def test_fot_refines_drafts_and_stops_at_majority():
    model = make_model([5, 6, 7])
    result = await solve_with(model, QUESTION, FoT())
    assert (result.answer, result.stop, model.max_in_flight) == ("12", "majority", 3)
    assert get_purposes(result) == ["solve", "rate", "rate", "critique", "refine", "rate"] * 3
    assert "A cat has four legs." in result.trace.calls[4].messages[-1].content


async def test_fot_omits_example_from_first_tree():
    result = await solve_with(make_model([5, 5, 5]), QUESTION, FoT(rollouts=0))
    assert ["Solved example" in call.messages[-1].content for call in result.trace.calls] == [
        False,
        True,
        True,
    ]


async def test_fot_discards_lower_scoring_rewrite():
    result = await solve_with(make_model([12], rewrite="Answer: 5"), QUESTION, FoT(trees=1))
    assert result.answer == "12"


async def test_fot_breaks_tie_with_judge():
    result = await solve_with(make_model([5, 6, 5, 6], judge="2"), QUESTION, FoT(rollouts=0))
    assert (result.answer, result.stop, result.confidence) == ("6", "judged", 0.5)


async def test_fot_gives_later_trees_more_rollouts():
    result = await solve_with(make_model([5] * 4), QUESTION, FoT(trees=6, rollouts=3))
    assert [len(note.data["values"]) - 1 for note in result.trace.notes] == [1, 2, 3, 3]


async def test_fot_stops_at_verified_answer():
    result = await solve_with(make_model([5]), QUESTION, FoT(), check=lambda answer: answer == "12")
    assert (result.stop, get_purposes(result)) == ("verified", ["solve", "critique", "refine"])


async def test_fot_correction_keeps_reply_with_higher_logprob():
    script = reply_in_sequence(
        *(
            Reply(f"Answer: {number}", Usage(calls=1), logprob=logprob)
            for number, logprob in [(5, -0.9), (12, -0.6)]
        )
    )
    result = await solve_with(script, QUESTION, FoT(trees=1, rollouts=0, correction=-0.5))
    assert (result.answer, get_purposes(result)) == ("12", ["solve", "correct"])


async def test_fot_correction_requests_logprobs():
    def script(request):
        return Reply("Answer: 12", Usage(calls=1), logprob=-0.9 if request.return_logprobs else None)

    result = await solve_with(script, QUESTION, FoT(trees=1, rollouts=0, correction=-0.5))
    assert (get_purposes(result), result.warnings) == (["solve", "correct"], [])
