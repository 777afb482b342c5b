import asyncio
import json

import pytest

import antmoot
from antmoot import SC, Budget, InputError, ModelError, Strategy
from antmoot.batch.options import RunOptions
from antmoot.batch.runner import MAX_CONSECUTIVE_FAILED_ROWS
from antmoot.batch.session import open_session
from antmoot.core.errors import ContextOverflowError, FatalError, TransientError
from antmoot.core.ports import Capacity
from antmoot.core.usage import Price
from antmoot.reasoning.attempts import attempt
from antmoot.tables import open_table
from tests.support.arithmetic_questions import (
    make_adding_model,
    make_solution,
    make_sum_questions,
    parse_number,
)
from tests.support.scripted import ScriptedModel, get_last_prompt
from tests.support.server import Server, get_prompt


def read_output_rows(directory):
    return [json.loads(line) for line in (directory / "answers.jsonl").read_text().splitlines()]


def test_run_continues_past_slow_row_and_preserves_order(tmp_path):
    last_row_started = asyncio.Event()

    async def script(request):
        number = parse_number(get_last_prompt(request))
        if number == 29:
            last_row_started.set()
        if number == 0:
            await asyncio.wait_for(last_row_started.wait(), 20)
        return make_solution(get_last_prompt(request))

    model = ScriptedModel(script, price=Price(1e6, 1e6))
    answers = antmoot.run(make_sum_questions(30), "cot", model=model, out=tmp_path, parallel=3)
    rows = read_output_rows(tmp_path)
    assert [row["antmoot_answer"] for row in rows] == [row["answer"] for row in make_sum_questions(30)]
    assert all(row["cost"] == row["tokens"] > 0 and row["error"] is None for row in rows)
    assert [row.index for row in answers] == list(range(30))
    assert model.max_in_flight == 3


@pytest.mark.parametrize(("cache_capacity_rows", "in_flight"), [(0, 4), (14, 10), (1000, 32)])
def test_concurrency_follows_kv_cache_capacity(tmp_path, cache_capacity_rows, in_flight):
    model = make_adding_model(latency=lambda _: in_flight / 60)
    [row] = antmoot.run(make_sum_questions(1), "cot", model=model, out=tmp_path / "one")
    model.capacity = Capacity(kv_cache_tokens=cache_capacity_rows * row.result.usage.computed_tokens)
    antmoot.run(make_sum_questions(50), "cot", model=model, out=tmp_path / "all")
    assert model.max_in_flight == in_flight


def test_concurrency_follows_gpu_batch_size(tmp_path):
    model = make_adding_model(latency=lambda _: 0.6)
    model.capacity = Capacity(kv_cache_tokens=10**6, gpu_batch_size=40)
    antmoot.run(make_sum_questions(60), "cot", model=model, out=tmp_path)
    assert model.max_in_flight == 40


@pytest.mark.parametrize("calibrated", [False, True])
def test_output_table_reports_calibration(tmp_path, calibrated):
    class Confident(Strategy):
        async def solve(self, run):
            run.details.update({"calibrated": True} if calibrated else {})
            solution = await attempt(run)
            return solution.with_confidence(0.9 if solution.answer.text == "1000" else None)

    antmoot.run(make_sum_questions(2), Confident(), model=make_adding_model(), out=tmp_path)
    confidences = [(row["confidence"], row["calibrated"]) for row in read_output_rows(tmp_path)]
    assert confidences == [(0.9, calibrated), (None, None)]


def test_load_results_restores_traces(tmp_path):
    antmoot.run(make_sum_questions(1), SC(samples=3), model=make_adding_model(), out=tmp_path)
    [row] = antmoot.load_results(tmp_path)
    direct = antmoot.solve(make_sum_questions(1)[0]["question"], SC(samples=3), model=make_adding_model())
    timing_fields = {"seconds": True, "trace": {"calls": {"__all__": {"start", "end"}}, "notes": True}}
    assert row.result.model_dump_json(exclude=timing_fields) == direct.model_dump_json(exclude=timing_fields)


async def test_run_works_inside_running_event_loop(tmp_path):
    assert [
        row.result.answer
        for row in antmoot.run(make_sum_questions(1), "cot", model=make_adding_model(), out=tmp_path)
    ] == ["1000"]


@pytest.mark.parametrize(("timeout", "max_rows"), [(None, 8), (60, 2)])
def test_concurrency_saturates_server_but_avoids_queueing_under_timeout(tmp_path, timeout, max_rows):
    with Server(lambda body: make_solution(get_prompt(body)), latency=lambda _: 0.05) as server:
        row_count_changes = []

        class RowCounting(SC):
            async def solve(self, run):
                row_count_changes.append(1)
                solution = await super().solve(run)
                row_count_changes.append(-1)
                return solution

        options = {"base_url": server.url, "concurrency": 8, "budget": Budget(seconds=timeout)}
        antmoot.run(make_sum_questions(10), RowCounting(samples=4), out=tmp_path, **options)
    assert max(sum(row_count_changes[:end]) for end in range(len(row_count_changes))) == max_rows
    assert server.max_in_flight <= 8


def test_resume_retries_failed_and_degraded_rows(tmp_path):
    failed_requests = []

    def get_error(number, request):
        if number == 1 or (number == 2 and not failed_requests):
            failed_requests.extend([request] * (number == 2))
            return ModelError("refused")
        return None

    status = antmoot.run(
        make_sum_questions(4), SC(samples=3), model=make_adding_model(get_error), out=tmp_path
    ).status
    assert [row["error"] for row in read_output_rows(tmp_path)] == [
        None,
        "refused",
        "a call failed: refused",
        None,
    ]
    assert (status.failed, status.unfinished) == (2, 0)

    status = antmoot.run(
        make_sum_questions(4), SC(samples=3), model=(working_model := make_adding_model()), out=tmp_path
    ).status
    assert len(working_model.requests) == 3 + 1
    assert (status.finished, status.failed) == (4, 0)
    assert [row.error for row in antmoot.load_results(tmp_path)] == [None] * 4


@pytest.mark.parametrize("error", [TransientError("busy", retry_after=0), ContextOverflowError("long")])
def test_retried_call_or_context_overflow_does_not_fail_row(tmp_path, error):
    errors = [error]
    model = make_adding_model(lambda *_: errors and errors.pop())
    assert antmoot.run(make_sum_questions(1), SC(samples=2), model=model, out=tmp_path).status.failed == 0


def test_timeout_without_reply_fails_row(tmp_path):
    antmoot.run(
        make_sum_questions(1),
        "cot",
        model=make_adding_model(latency=lambda _: 60),
        budget=Budget(seconds=0.01),
        out=tmp_path,
    )
    assert "timeout" in read_output_rows(tmp_path)[0]["error"]


@pytest.mark.parametrize(
    ("budget", "warnings"),
    [
        (Budget(), set()),
        (Budget(tokens=50), {"rows with no answer (max_tokens): 3"}),
        (Budget(calls=1), {"rows whose search was cut short (max_calls): 3"}),
    ],
)
def test_status_warns_about_incomplete_rows(tmp_path, budget, warnings):
    for _ in ("run", "resumed"):
        status = antmoot.run(
            make_sum_questions(3), model=make_adding_model(), budget=budget, out=tmp_path
        ).status
        assert (status.failed, status.warnings) == (0, warnings)


def test_invalid_question_fails_only_its_row(tmp_path):
    rows = [{"id": 1, "question": ""}] * 30 + [
        {"id": 2, "question": "What is \ud800?", "answer": "\ud800"},
        *make_sum_questions(1),
    ]
    status = antmoot.run(rows, "cot", model=make_adding_model(), out=tmp_path).status
    assert (status.failed, status.finished) == (31, 32)
    assert len(list(antmoot.load_results(tmp_path))) == 32


def test_strategy_exception_fails_one_row_and_is_charged(tmp_path):
    class Buggy(Strategy):
        async def solve(self, run):
            solution = await attempt(run)
            return solution if solution.answer.text == "1000" else {}["key"]

    succeeded, failed = antmoot.run(make_sum_questions(2), Buggy(), model=make_adding_model(), out=tmp_path)
    assert (succeeded.error, failed.error, failed.result.usage.calls) == (
        None,
        "buggy raised KeyError: 'key'",
        1,
    )


def test_fatal_error_stops_run_and_writes_table(tmp_path):
    model = make_adding_model(lambda number, _: number >= 2 and FatalError("the quota is spent"))
    with pytest.raises(FatalError, match=r"quota is spent\n.*resume"):
        antmoot.run(make_sum_questions(500), "cot", model=model, out=tmp_path, parallel=1)
    assert len(model.requests) == 3
    errors = [row["error"] for row in read_output_rows(tmp_path)]
    assert errors == [None] * 2 + ["unfinished: the quota is spent"] * 498


def test_consecutive_failures_stop_run_but_allow_resume(tmp_path):
    model = make_adding_model(
        lambda number, _: number < MAX_CONSECUTIVE_FAILED_ROWS + 5 and ModelError("refused")
    )
    with pytest.raises(FatalError, match="consecutive rows failed: refused"):
        antmoot.run(make_sum_questions(40), "cot", model=model, out=tmp_path, parallel=1)
    assert len(model.requests) == MAX_CONSECUTIVE_FAILED_ROWS
    status = antmoot.run(make_sum_questions(40), "cot", model=model, out=tmp_path, parallel=1).status
    assert (status.finished, status.failed) == (40, MAX_CONSECUTIVE_FAILED_ROWS + 5)


@pytest.mark.parametrize("unit", ["tokens", "cost"])
def test_total_budget_applies_across_resumptions(tmp_path, unit):
    model = make_adding_model(price=Price(1e6, 1e6))

    def run_with_limit(amount):
        total = Budget(**{unit: amount})
        return antmoot.run(make_sum_questions(20), SC(samples=4), model=model, out=tmp_path, total=total)

    first = run_with_limit(3000)
    assert 0 < first.status.spent.tokens <= 3000
    assert first.status.stopped == f"the max-total-{unit} cap was reached"
    assert {(row.error, row.result.usage.calls) for row in first} == {(None, 4)}
    unfinished = [row for row in read_output_rows(tmp_path) if row["antmoot_answer"] is None]
    assert len(unfinished) == first.status.unfinished > 0
    assert all(row["error"].startswith("unfinished") for row in unfinished)
    assert len(model.requests) < 4 * (first.status.finished + 2)

    assert run_with_limit(3000).status.spent == first.status.spent
    assert run_with_limit(10**6).status.unfinished == 0
    assert len(model.requests) == 80


def test_total_cost_limit_requires_prices(tmp_path):
    with pytest.raises(InputError, match="needs a price"):
        antmoot.run(
            make_sum_questions(2), "cot", model=make_adding_model(), out=tmp_path, total=Budget(cost=1)
        )
    antmoot.run(make_sum_questions(2), "cot", model=make_adding_model(), out=tmp_path)
    with pytest.raises(InputError, match="have no price"):
        antmoot.run(
            make_sum_questions(2),
            "cot",
            model=make_adding_model(price=Price(1, 1)),
            out=tmp_path,
            total=Budget(cost=1),
        )


async def test_cancellation_ends_all_calls_before_returning(tmp_path):
    all_in_flight = asyncio.Barrier(2 * 3 + 1)

    async def script(request):
        await all_in_flight.wait()
        await asyncio.Event().wait()

    options = RunOptions(model=(model := ScriptedModel(script)), out=tmp_path)
    async with open_session(options, open_table(make_sum_questions(2)), {"sc": SC(samples=3)}) as runner:
        task = asyncio.create_task(runner.solve_rows())
        await all_in_flight.wait()
        assert model.in_flight == 6
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert model.in_flight == 0
        assert asyncio.all_tasks() == {asyncio.current_task()}


def test_verifier_keyword_needs_strategy_with_that_option(tmp_path):
    keywords = {"model": make_adding_model(), "out": tmp_path, "verifier": "signals"}
    with pytest.raises(InputError, match="verifier is not an option of cot"):
        antmoot.run(make_sum_questions(1), "cot", **keywords)
    rows = antmoot.evaluate(make_sum_questions(1), ["cot", "sc"], **keywords)
    assert [row.result.options for row in rows] == [{}, {"verifier": "signals"}]


def test_run_rejects_keywords_that_it_would_ignore(tmp_path):
    with pytest.raises(InputError, match="data=copy"):
        antmoot.run(make_sum_questions(1), "cot", model=make_adding_model(), out=tmp_path, data="copy")
    with pytest.raises(TypeError, match="paralel"):
        antmoot.run(make_sum_questions(1), "cot", model=make_adding_model(), out=tmp_path, paralel=2)
