import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from antmoot import BoT, Budget, InputError, ModelError, Question
from antmoot.strategies import build_strategy
from antmoot.strategies.bot.templates import Template, TemplateStore
from tests.support.scripted import (
    HashingEmbedder,
    ScriptedModel,
    get_last_prompt,
    get_purposes,
    reply_in_sequence,
    solve_with,
)

CATS, DOGS = "How many legs have 3 cats?", "How many legs have 5 dogs?"


def make_model(*programs, **options):
    program = reply_in_sequence(*programs) if programs else lambda _: "```python\nprint(3 * 4)\n```"

    def script(request):
        task = get_last_prompt(request)
        if "what is given" in task:
            return "Counting the legs of animals."
        if "kind of problem" in task:
            return "Counting the legs of some animals. Multiply the animals by the legs of each."
        return program(request) if "program" in request.messages[0].content else "Answer: 99"

    return ScriptedModel(script, **options)


async def test_bot_without_store_writes_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = await solve_with(make_model(), CATS, BoT())
    assert (result.answer, get_purposes(result), result.warnings) == ("12", ["distil", "program"], [])
    assert "print(3 * 4)" in result.reasoning
    assert not list(tmp_path.iterdir())


async def test_bot_prefilled_program_stops_at_closing_fence():
    result = await solve_with(make_model("print(3 * 4)\n```\nAnswer: 7", prefills=True), CATS, BoT())
    assert result.answer == "12"


async def test_bot_repair_prompt_includes_program_error():
    model = make_model("print(legs)", "x = 1", "print(12)")
    result = await solve_with(model, CATS, BoT())
    assert result.answer == "12"
    assert "legs" in get_last_prompt(model.requests[2])
    assert "printed no answer" in get_last_prompt(model.requests[3])


async def test_bot_repairs_program_with_non_numeric_output():
    result = await solve_with(make_model("print(None)", "print(12)"), CATS, BoT())
    assert (result.answer, get_purposes(result)) == ("12", ["distil", "program", "repair"])


async def test_bot_falls_back_to_prose_when_program_call_fails():
    result = await solve_with(make_model(ModelError("refused")), CATS, BoT())
    assert (result.answer, result.warnings) == ("99", ["a call failed: refused"])


@pytest.mark.parametrize(("programs", "repairs"), [(["a", "b", "c"], 2), (["a", "a"], 1)])
async def test_bot_falls_back_to_prose_after_max_repairs(programs, repairs):
    result = await solve_with(make_model(*programs), CATS, BoT(repairs=2))
    assert (result.answer, get_purposes(result)) == (
        "99",
        ["distil", "program", *["repair"] * repairs, "solve"],
    )


@pytest.mark.parametrize(
    ("question", "strategy"), [(CATS, BoT(programs=False)), (Question("Who wrote Emma?"), BoT())]
)
async def test_bot_uses_programs_only_for_calculations(question, strategy):
    assert get_purposes(await solve_with(make_model(), question, strategy)) == ["distil", "solve"]


async def test_bot_retrieves_learned_template_except_for_its_source_question(tmp_path):
    store = tmp_path / "new" / "store.json"
    learning_result = await solve_with(make_model(), CATS, BoT(store=store, learn=True))
    assert learning_result.details["learned"]
    assert "still learning" in learning_result.warnings[0]
    stored_bytes = store.read_bytes()

    other_result = await solve_with(make_model(), DOGS, BoT(store=store))
    assert "Method: Multiply the animals" in other_result.trace.calls[1].messages[-1].content
    assert (get_purposes(other_result), other_result.warnings) == (["distil", "program"], [])
    source_result = await solve_with(make_model(), CATS, BoT(store=store, learn=True))
    assert (source_result.details["retrieved"], source_result.usage.calls) == (False, 2)
    duplicate_result = await solve_with(make_model(), DOGS, BoT(store=store, learn=True))
    assert not duplicate_result.details["learned"]
    assert store.read_bytes() == stored_bytes


async def test_bot_learns_nothing_from_rejected_solution(tmp_path):
    strategy = BoT(store=tmp_path / "store.json", learn=True, repairs=0)
    await solve_with(make_model(), CATS, strategy, check=lambda _: False)
    assert json.loads(strategy.store.read_text()) == {"version": 1, "templates": []}


async def test_bot_budget_limit_skips_repairs_and_learning(tmp_path):
    strategy = BoT(store=tmp_path / "store.json", learn=True)
    result = await solve_with(make_model("a", "print(12)"), CATS, strategy, budget=Budget(calls=3))
    assert (result.answer, get_purposes(result)) == ("99", ["distil", "program", "solve"])


def test_bot_lists_store_as_output_only_when_learning(tmp_path):
    assert BoT(store=tmp_path, learn=True).get_output_paths() == [tmp_path]
    assert BoT(store=tmp_path).get_output_paths() == []


def test_template_store_concurrent_writes_are_complete_and_deduplicated(tmp_path):
    store = TemplateStore(tmp_path / "store.json")
    words = ["ages", "coins", "trains", "ratios", "primes", "angles"]

    async def add_template(word):
        await store.create()
        return await store.add(Template(description=word, steps="Think."), HashingEmbedder(), 0.6)

    with ThreadPoolExecutor(6) as executor:
        added = list(executor.map(lambda word: asyncio.run(add_template(word)), words * 2))
    assert sorted(template.description for template in store.load()) == sorted(words)
    assert sum(added) == len(words)


@pytest.mark.parametrize("content", [b'{"notes": []}', b'{"version": 2, "templates": []}', b"\xff", b"{"])
async def test_bot_rejects_invalid_store_without_calls_or_writes(tmp_path, content):
    (path := tmp_path / "notes.json").write_bytes(content)
    model = make_model()
    with pytest.raises(InputError, match="template store"):
        await solve_with(model, CATS, BoT(store=path, learn=True))
    assert (path.read_bytes(), model.requests) == (content, [])


async def test_bot_requires_store_for_reading_and_learning(tmp_path):
    with pytest.raises(InputError, match="template store"):
        await solve_with(make_model(), CATS, BoT(store=tmp_path / "typo.json"))
    with pytest.raises(InputError, match="set store"):
        build_strategy("bot", {"learn": "true"})
