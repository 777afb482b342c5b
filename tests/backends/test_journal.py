"""Recording, replay and total budgets in the journal."""

import asyncio
import dataclasses
import gzip
from dataclasses import replace

import numpy as np
import pytest

from antmoot import Budget, InputError, Message, ModelError, Reply, Request, Usage
from antmoot.backends.journal import JOURNAL_FILE, Journal, JournaledModel, JournalEntry
from antmoot.backends.request_keys import RequestHasher
from antmoot.core.errors import BudgetExceededError
from antmoot.core.ports import Projection
from antmoot.core.question import Tool, ToolCall
from antmoot.core.usage import Price
from tests.support.scripted import ScriptedModel

REQUEST = Request((Message("user", "A private question"),), max_tokens=100)
FORTY_TOKENS = "word" * 40


def compute_request_key(identity, request):
    return RequestHasher(identity).compute_key(request)


def make_model(**options):
    return ScriptedModel(lambda _: FORTY_TOKENS, **options)


async def complete_journaled(model, directory, request=REQUEST, **options):
    if directory:
        directory.mkdir(exist_ok=True)
    with Journal(directory, **options) as journal:
        return await JournaledModel(model, journal).complete(request)


def read_total_usage(directory):
    with Journal(directory) as journal:
        return journal.budget_tracker.spent


def test_request_key_is_stable():
    assert compute_request_key("model", REQUEST) == "43969cdb7ce57a8f034fcc2ed80422af"


def test_request_key_covers_every_field_that_affects_the_reply():
    changes = {
        "messages": (Message("system", "A private question"),),
        "max_tokens": 99,
        "temperature": 0.5,
        "top_p": 0.5,
        "stop": ("x",),
        "prefill": "x",
        "labels": ("x",),
        "seed": 1,
        "reasoning_effort": "none",
        "json_schema": {},
        "allowed_texts": ("x",),
        "tools": (Tool("f"),),
        "tool_choice": "required",
    }
    excluded_fields = {
        "reserved_tokens",
        "affinity_key",
        "return_logprobs",
        "should_abort",
        "projection",
        "on_text",
    }
    assert {*changes, *excluded_fields} == {field.name for field in dataclasses.fields(Request)}
    keys = {
        compute_request_key("model", replace(REQUEST, **{name: value})) for name, value in changes.items()
    }
    assert (
        len(keys | {compute_request_key("model", REQUEST), compute_request_key("other", REQUEST)})
        == len(changes) + 2
    )
    assert compute_request_key(
        "model", replace(REQUEST, reserved_tokens=5, temperature=0)
    ) == compute_request_key("model", REQUEST)


def test_entry_is_stored_under_the_version_1_keys():
    entry = JournalEntry(
        key="k",
        usage=Usage(),
        reserved_tokens=9,
        truncated_by_budget=True,
        imported=True,
        logprobs_requested=True,
    )
    line = b'{"version":1,"key":"k","usage":{},"allowance":9,"cut":true,"borrowed":true,"scored":true}'
    assert entry.to_json_line() == line
    assert JournalEntry.model_validate_json(line) == entry


async def test_replay_restores_every_field_and_the_recorded_cost(tmp_path):
    usage = Usage(calls=1, prompt_tokens=9, cached_tokens=4, completion_tokens=3, cost=0.25)
    recorded = Reply(
        "é\u2028\n", usage, "refusal", "hm", {"yes": 0.75}, -0.5, ("careful",), entropy=0.3, digit_entropy=2
    )
    first = await complete_journaled(ScriptedModel(lambda _: recorded), tmp_path)
    replayed_reply = await complete_journaled(expensive_model := make_model(price=Price(9, 9)), tmp_path)
    assert replace(first, seconds=None) == recorded
    assert replayed_reply == replace(first, replayed=True)
    assert not expensive_model.requests
    assert b"private" not in (tmp_path / JOURNAL_FILE).read_bytes()


@pytest.mark.parametrize(
    ("recorded_limit", "current_limit", "replayed"),
    [(100, 40, True), (50, 100, True), (100, 39, False), (20, 20, True), (20, 21, False), (20, 19, False)],
)
async def test_replay_respects_the_current_token_limit(tmp_path, recorded_limit, current_limit, replayed):
    await complete_journaled(make_model(), tmp_path, replace(REQUEST, reserved_tokens=recorded_limit))
    reply = await complete_journaled(
        make_model(), tmp_path, request := replace(REQUEST, reserved_tokens=current_limit)
    )
    assert reply.replayed == replayed
    assert reply.text == (await make_model().complete(request)).text


@pytest.mark.parametrize(
    ("finish", "should_abort", "replayed"),
    [("stop", bool, True), ("abandoned", bool, True), ("abandoned", None, False)],
)
async def test_replay_of_an_aborted_reply_requires_the_predicate(tmp_path, finish, should_abort, replayed):
    await complete_journaled(ScriptedModel(lambda _: Reply("1 + 1 = 3\n", Usage(calls=1), finish)), tmp_path)
    assert (
        await complete_journaled(make_model(), tmp_path, replace(REQUEST, should_abort=should_abort))
    ).replayed == replayed


async def test_replay_covers_a_reasoning_reply_above_the_backend_quote(tmp_path):
    long_reply = Reply("7", Usage(calls=1, prompt_tokens=5, completion_tokens=900))
    await complete_journaled(
        ScriptedModel(lambda _: long_reply), tmp_path, replace(REQUEST, reserved_tokens=4000)
    )
    assert (await complete_journaled(make_model(), tmp_path)).replayed


async def test_identical_requests_in_flight_are_sent_once_and_charged_to_each():
    with Journal() as journal:
        journaled_model = JournaledModel(model := make_model(), journal)
        replies = await asyncio.gather(*(journaled_model.complete(REQUEST) for _ in range(5)))
    assert len(model.requests) == journal.budget_tracker.spent.calls == 1
    assert [reply.usage.completion_tokens for reply in replies] == [40] * 5


async def test_cancelling_a_request_does_not_cancel_an_identical_one():
    with Journal() as journal:
        journaled_model = JournaledModel(make_model(), journal)
        first, second = (asyncio.create_task(journaled_model.complete(REQUEST)) for _ in range(2))
        await asyncio.sleep(0)
        first.cancel()
        assert (await second).text == FORTY_TOKENS


async def test_failed_call_is_charged_and_not_replayed(tmp_path):
    def fail(_):
        raise ModelError("no", usage=Usage(calls=1, prompt_tokens=1000))

    with pytest.raises(ModelError):
        await complete_journaled(ScriptedModel(fail), tmp_path)
    with pytest.raises(BudgetExceededError, match="max-total-tokens"):
        await complete_journaled(make_model(), tmp_path, total_budget=Budget(tokens=1010))
    assert not (await complete_journaled(make_model(), tmp_path)).replayed
    assert read_total_usage(tmp_path).tokens == 1045


async def test_reply_truncated_by_the_total_budget_raises(tmp_path):
    with pytest.raises(BudgetExceededError):
        await complete_journaled(make_model(), tmp_path, total_budget=Budget(tokens=25))
    assert read_total_usage(tmp_path).tokens == 25
    assert (
        await complete_journaled(make_model(), tmp_path, total_budget=Budget(tokens=500))
    ).text == FORTY_TOKENS


async def test_call_in_flight_at_a_crash_is_charged_its_reservation(tmp_path):
    await complete_journaled(make_model(), tmp_path, total_budget=Budget(tokens=500))
    sent, _ = (tmp_path / JOURNAL_FILE).read_bytes().splitlines(keepends=True)
    (tmp_path / JOURNAL_FILE).write_bytes(sent)
    await complete_journaled(make_model(), tmp_path, total_budget=Budget(tokens=500))
    assert read_total_usage(tmp_path).tokens == 105 + 45


async def test_replay_sources_are_copied_and_never_modified(tmp_path):
    other_request = replace(REQUEST, seed=1)
    await complete_journaled(make_model(), tmp_path / "a")
    await complete_journaled(make_model(), tmp_path / "b", other_request)
    truncated = (tmp_path / "a" / JOURNAL_FILE).read_bytes() + b'{"version":1,"ke'
    (tmp_path / "a" / JOURNAL_FILE).write_bytes(truncated)
    (tmp_path / "b.gz").write_bytes(gzip.compress((tmp_path / "b" / JOURNAL_FILE).read_bytes()))
    for sources in ([tmp_path / "a", tmp_path / "b.gz"], []):
        for request in (REQUEST, other_request):
            assert (
                await complete_journaled(make_model(), tmp_path / "new", request, replay=sources)
            ).replayed
    assert (tmp_path / "a" / JOURNAL_FILE).read_bytes() == truncated
    assert read_total_usage(tmp_path / "new") == Usage()


@pytest.mark.parametrize(("lost_byte_count", "replayed"), [(1, True), (9, False)])
async def test_truncated_line_does_not_corrupt_the_next_entry(tmp_path, lost_byte_count, replayed):
    await complete_journaled(make_model(), tmp_path)
    (tmp_path / JOURNAL_FILE).write_bytes((tmp_path / JOURNAL_FILE).read_bytes()[:-lost_byte_count])
    await complete_journaled(make_model(), tmp_path, other_request := replace(REQUEST, seed=1))
    assert (await complete_journaled(make_model(), tmp_path, other_request)).replayed
    assert (await complete_journaled(make_model(), tmp_path)).replayed == replayed


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (JOURNAL_FILE, b'{"version":3}\n', "format 3"),
        ("notes.txt", b"hello\n", "no calls to replay"),
        ("journal.jsonl.gz", gzip.compress(b"x" * 99)[:-9], "cannot read"),
    ],
)
def test_invalid_replay_source_is_rejected(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        Journal(replay=tmp_path)


async def test_entry_replays_tool_calls_and_only_its_own_projection(tmp_path):
    states, calls = np.array([[3, 0.5, -0.25, 7]], np.float32), (ToolCall("f", "{}", "call_1"),)
    model = make_model()

    async def complete(request):
        step_states = states if request.projection else None
        return Reply("text", Usage(calls=1), tool_calls=calls, step_states=step_states)

    model.complete = complete
    first, same, plain, other = [
        await complete_journaled(model, tmp_path, replace(REQUEST, projection=name and Projection(name)))
        for name in ("a", "a", None, "b")
    ]
    assert [reply.replayed for reply in (first, same, plain, other)] == [False, True, True, False]
    assert same.step_states.tolist() == states.tolist() and same.step_states.dtype == np.float32
    assert (plain.step_states, plain.tool_calls) == (None, calls)
    assert (tmp_path / JOURNAL_FILE).read_bytes().startswith(b'{"version":2,')


def test_key_does_not_depend_on_previous_request():
    changes = [{"seed": 1}, {"seed": 2}, {"seed": 2, "prefill": "1."}, {"allowed_texts": ("a",)}, {"seed": 1}]
    requests, hasher = [replace(REQUEST, **change) for change in changes], RequestHasher("model")
    assert list(map(hasher.compute_key, requests)) == [
        compute_request_key("model", each) for each in requests
    ]
