"""`auto` on a long list of labels."""

import pytest

from antmoot import Auto, ModelError, Question, Wish, solve, train_gate
from antmoot.strategies.auto.shortlist import MIN_LABEL_COUNT, SHORTLIST_LENGTH, select_shortlist
from antmoot.training.gate.auto_data import AttemptCollector
from tests.support.scripted import ScriptedModel, solve_with

FILLER_LABELS = [f"queue_{number}" for number in range(100, 100 + MIN_LABEL_COUNT)]
LABELS = [*FILLER_LABELS, "delivery_delay", "password_reset", "damaged_parcel"]


def make_question(text="I cannot reset my password.", labels=LABELS):
    return Question(text, kind="label", labels=labels)


def reply_with_bias(request):
    """Choose the first label offered."""
    return request.allowed_texts[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("My parcels arrived DAMAGED", "damaged_parcel"),
        ("Wo bleibt meine Erstattung?", "Erstattung"),
        ("我想申请退款，谢谢", "退款问题"),
        ("मेरा भुगतान विफल हो गया", "भुगतान"),
    ],
)
def test_select_shortlist_ranks_the_similar_label_first(text, expected):
    shortlist = select_shortlist(make_question(text, [*LABELS, "Erstattung", "退款问题", "भुगतान"]))
    assert (shortlist[0], len(shortlist)) == (expected, SHORTLIST_LENGTH)


@pytest.mark.parametrize(
    "question",
    [
        make_question(labels=LABELS[-5:]),
        make_question("Queueing passwords"),
        make_question("Reset my password. " * 30),
    ],
    ids=["few labels", "no similar label", "long text"],
)
async def test_auto_samples_from_every_label_without_a_shortlist(question):
    result = await solve_with(ScriptedModel(reply_with_bias), question, Auto())
    assert [call.purpose for call in result.trace.calls] == ["draft", "sample"]


@pytest.mark.parametrize("options", [{}, {"width": 3}, {"low_latency": True}])
async def test_shortlist_overrules_a_biased_draft(options):
    model = ScriptedModel(reply_with_bias)
    result = await solve_with(model, make_question(), Auto(**options))
    draft, first, second, *_ = model.requests
    assert (result.answer, result.stop) == ("password_reset", "confident")
    assert (draft.allowed_texts, first.temperature, second.temperature) == (tuple(LABELS), 0, 0.7)
    assert first.allowed_texts == second.allowed_texts and "queue_100" in first.allowed_texts
    assert "queue_119" not in first.messages[0].content


async def test_draft_label_stays_on_a_shortlist_that_lacks_it():
    def reply_knowingly(request):
        return "queue_119" if "queue_119" in request.allowed_texts else request.allowed_texts[0]

    dissimilar = await solve_with(ScriptedModel(reply_knowingly), make_question(), Auto())
    similar = await solve_with(ScriptedModel(lambda _: "password_reset"), make_question(), Auto())
    assert (dissimilar.answer, dissimilar.usage.calls) == ("queue_119", 2)
    assert dissimilar.confidence < 0.6 < 0.8 < similar.confidence


@pytest.mark.parametrize("failure", ["I am not sure.", ModelError("overloaded")])
async def test_every_label_is_offered_after_a_draft_without_an_answer(failure):
    def fail_draft(request):
        if request.temperature:
            return "queue_119"
        if isinstance(failure, Exception):
            raise failure
        return failure

    model = ScriptedModel(fail_draft)
    result = await solve_with(model, make_question(), Auto())
    assert result.answer == "queue_119"
    assert {request.allowed_texts for request in model.requests} == {tuple(LABELS)}


async def test_collector_records_the_calls_of_a_live_search():
    live, collecting = ScriptedModel(reply_with_bias), ScriptedModel(reply_with_bias)
    await solve_with(live, make_question(), Auto())
    await solve_with(collecting, make_question(), AttemptCollector())
    assert len(live.requests) == 4 and all(request in collecting.requests for request in live.requests)


@pytest.mark.parametrize(("wish", "expected"), [(None, "damaged_parcel"), (Wish(cost=5), "queue_100")])
def test_gate_uses_the_shortlist_if_it_can_afford_a_draft_too(tmp_path, wish, expected):
    texts = {"password_reset": "Reset password", "damaged_parcel": "Damaged parcel"}
    rows = [
        {"question": f"{text}, case {case}", "answer": label}
        for label, text in texts.items()
        for case in range(30)
    ]
    model = ScriptedModel(reply_with_bias)
    train_gate(rows, "auto", wish=wish, out=tmp_path, model=model, labels=LABELS, progress=False)
    result = solve(make_question("Damaged parcel, case 77"), Auto(gate=tmp_path), model=model)
    assert (result.answer, result.is_calibrated) == (expected, True)
