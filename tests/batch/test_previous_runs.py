import json

import pytest

import antmoot
from antmoot import SC, Budget
from antmoot.core.usage import Price
from tests.support.arithmetic_questions import make_adding_model, make_sum_questions


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def edit_question(rows, index):
    return [
        *rows[:index],
        {**rows[index], "question": f"Well. {rows[index]['question']}"},
        *rows[index + 1 :],
    ]


@pytest.mark.parametrize("function", [antmoot.run, antmoot.evaluate])
def test_edited_input_reuses_previous_calls(function, capsys):
    rows, model = make_sum_questions(8), make_adding_model()
    first = function(rows, "cot", model=model)
    second = function(edit_question(rows, 2)[1:], "cot", model=model)
    assert (len(model.requests), second.status.finished, second.status.spent.calls) == (9, 7, 9)
    assert f"Reusing the calls in {first.status.directory}" in capsys.readouterr().err


def test_total_cost_covers_every_revision_of_input():
    rows, model, billed_costs = make_sum_questions(60), make_adding_model(price=Price(1000, 1000)), []
    complete_request = model.complete

    async def bill_request(request):
        reply = await complete_request(request)
        billed_costs.append(reply.usage.cost)
        return reply

    model.complete = bill_request
    for revision in (rows, edit_question(rows, 0), edit_question(rows, 1), rows):
        status = antmoot.run(revision, "cot", model=model, total=Budget(cost=1), parallel=1).status
        assert status.stopped and status.spent.cost == pytest.approx(sum(billed_costs))
    assert 0.5 < sum(billed_costs) <= 1


@pytest.mark.parametrize("change", [{"rows": slice(4, 8)}, {"seed": 1}, {"system": "Be brief."}])
def test_other_questions_or_settings_have_their_own_total(change):
    keywords = {"model": make_adding_model(), "rows": slice(0, 4), "kind": "number"}
    antmoot.run(make_sum_questions(8), "cot", **keywords)
    assert antmoot.run(make_sum_questions(8), "cot", **keywords | change).status.spent.calls == 4


def test_default_directory_resumes_after_option_is_added():
    model = make_adding_model()
    directory = antmoot.run(make_sum_questions(2), SC(samples=2), model=model).status.directory
    document = json.loads((directory / "run.json").read_text())
    del document["antmoot"]["strategies"]["sc"][1]["temperature"]
    (directory / "run.json").write_text(json.dumps(document))
    directory = directory.rename(directory.with_name("questions-00000000"))
    assert antmoot.run(make_sum_questions(2), SC(samples=2), model=model).status.directory == directory
    assert len(model.requests) == 4
