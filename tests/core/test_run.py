import asyncio

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import antmoot
from antmoot import SC, Budget, CoT, Engine, InputError, Message, ModelError, Request, Result, Strategy, Usage
from antmoot.core import retries
from antmoot.core.errors import FatalError, TransientError
from antmoot.core.usage import Price
from antmoot.reasoning.attempts import attempt
from tests.support.scripted import HashingEmbedder, ScriptedModel, reply_in_sequence, solve_with

QUESTION = "How many legs do 3 cats have?"
SENT = Usage(calls=1)


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(retries, "INITIAL_BACKOFF", 0.001)


async def test_retries_are_traced_and_count_against_the_budget():
    script = reply_in_sequence(
        TransientError("busy", usage=SENT), TransientError("busy", usage=SENT), "Answer: 12"
    )
    result = await solve_with(script, QUESTION, CoT())
    assert (result.answer, result.usage.calls) == ("12", 3)
    assert [call.error for call in result.trace.calls] == ["busy", "busy", None]

    result = await solve_with(
        reply_in_sequence(TransientError("busy", usage=SENT)), QUESTION, CoT(), budget=Budget(calls=2)
    )
    assert (result.answer, result.stop, result.usage.calls) == (None, "max_calls", 2)
    assert result.warnings == ["the budget did not allow a retry: busy"]


async def test_retry_after_past_the_deadline_fails_immediately():
    script = reply_in_sequence(TransientError("slow down", usage=SENT, retry_after=100))
    with pytest.raises(ModelError, match="slow down") as failure:
        await solve_with(script, QUESTION, CoT(), budget=Budget(seconds=50))
    assert failure.value.result.usage.calls == 1


async def test_failed_sample_is_dropped_with_a_warning():
    result = await solve_with(reply_in_sequence(ModelError("bad", usage=SENT), "Answer: 12"), QUESTION, SC())
    assert (result.answer, result.warnings) == ("12", ["a branch failed: bad"])


async def test_fatal_error_cancels_siblings_and_keeps_finished_work():
    delays = iter([0, 0.05, 60, 60])
    model = ScriptedModel(
        reply_in_sequence("Answer: 12", FatalError("no quota", usage=SENT)), latency=lambda _: next(delays)
    )
    result = await solve_with(model, QUESTION, SC(samples=4))
    assert (result.answer, result.stop, result.error) == ("12", "error", "no quota")
    assert [call.error for call in result.trace.calls] == [None, "no quota", "cancelled", "cancelled"]


async def test_timeout_returns_the_vote_so_far():
    delays = iter([0, 0, 0, 60])
    model = ScriptedModel(reply_in_sequence("Answer: 9", "Answer: 12"), latency=lambda _: next(delays))
    result = await solve_with(model, QUESTION, SC(samples=4), budget=Budget(seconds=0.5))
    assert (result.answer, result.stop, result.usage.calls) == ("12", "timeout", 4)


async def test_calls_wait_for_unused_reservations_instead_of_being_refused():
    result = await solve_with(lambda _: "Answer: 12", QUESTION, SC(), budget=Budget(tokens=4000))
    assert (result.usage.calls, result.stop) == (8, "vote")


async def test_reply_truncated_by_the_budget_abstains_and_names_the_limit():
    result = await solve_with(lambda _: "So 1 + 1 = 2. " * 200, QUESTION, CoT(), budget=Budget(tokens=300))
    assert (result.answer, result.stop, result.usage.tokens) == (None, "max_tokens", 300)


async def test_cost_limit_needs_a_price():
    with pytest.raises(InputError, match="needs a price"):
        await solve_with(lambda _: "Answer: 12", QUESTION, SC(), budget=Budget(cost=1))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    budget=st.builds(
        Budget,
        calls=st.none() | st.integers(1, 70),
        tokens=st.none() | st.integers(1, 20_000),
        cost=st.none() | st.floats(1e-6, 0.05),
    ),
    length=st.integers(0, 600),
)
def test_no_limit_is_exceeded_with_64_calls_in_flight(budget, length):
    model = ScriptedModel(lambda request: "word " * (request.seed % (length + 1)), price=Price(1, 4))
    usage = asyncio.run(solve_with(model, QUESTION, SC(samples=64), budget=budget)).usage
    assert usage.calls == len(model.requests) <= (budget.calls or 64)
    assert usage.tokens <= (budget.tokens or usage.tokens)
    assert (usage.cost or 0) <= (budget.cost or 99) * (1 + 1e-9)


def test_cost_matches_a_worked_example():
    usage = Usage(calls=1, prompt_tokens=1000, cached_tokens=400, completion_tokens=200)
    priced = usage.with_cost(Price(input=2, output=10, cached=0.5))
    assert priced.cost == pytest.approx(0.0012 + 0.0002 + 0.002)
    assert Usage.total([priced, priced]).cost == pytest.approx(0.0068)
    assert (priced + usage).cost is None


async def test_map_stops_between_waves_and_keeps_launch_order():
    class Waves(Strategy):
        async def solve(self, run):
            async def finish_in_reverse_order(number):
                await asyncio.sleep(0.01 * (3 - number % 3))
                return number

            run.details["seen"] = await run.map(
                finish_in_reverse_order, range(99), until=lambda s: 4 in s, wave=lambda _: 3
            )
            return await attempt(run)

    result = await solve_with(lambda _: "Answer: 12", QUESTION, Waves())
    assert (result.strategy, result.details["seen"]) == ("waves", [0, 1, 2, 3, 4, 5])


async def test_seeds_differ_by_sample_question_and_seed_and_nest_across_sizes():
    async def get_seeds(question, samples, seed):
        result = await solve_with(lambda _: "Answer: 1", question, SC(samples=samples), seed=seed)
        return [call.seed for call in result.trace.calls]

    eight = await get_seeds(QUESTION, 8, 0)
    assert await get_seeds(QUESTION, 4, 0) == eight[:4]
    assert len({*eight, *await get_seeds(QUESTION, 8, 1), *await get_seeds("What is 1 + 1?", 8, 0)}) == 24
    assert max(eight) < 2**31


async def test_check_outranks_the_vote_and_may_be_async_or_assert():
    async def is_twelve(answer):
        assert answer.isdigit(), "expected an integer"
        return int(answer) == 12

    script = reply_in_sequence("Answer: 9", "Answer: 9", "Answer: 1/2", "Answer: 12", "Answer: 9")
    result = await solve_with(script, QUESTION, SC(), check=is_twelve)
    assert (result.answer, result.verified) == ("12", True)

    result = await solve_with(lambda _: "Answer: 9", QUESTION, SC(), check=is_twelve)
    assert (result.answer, result.stop) == (None, "check_failed")


@pytest.mark.parametrize("verdict", [0.05, -3.2, (False, "expected 20"), "wrong", 1, None])
async def test_check_that_returns_no_bool_is_an_error(verdict):
    with pytest.raises(InputError, match=r"True or False.*verifier="):
        await solve_with(lambda _: "Answer: 12", QUESTION, "auto", check=lambda _: verdict)


async def test_check_may_return_a_numpy_bool():
    result = await solve_with(lambda _: "Answer: 12", QUESTION, "auto", check=lambda _: np.int64(1) == 1)
    assert result.verified is True


async def test_error_in_a_check_stops_the_run_with_its_message():
    model = ScriptedModel(lambda _: "Answer: 12")
    with pytest.raises(InputError, match="check raised KeyError on '12': 'missing'"):
        await solve_with(model, QUESTION, "auto", check=lambda _: {}["missing"])
    assert len(model.requests) == 1


async def test_result_round_trips_through_json():
    question = antmoot.Question("Which?", ["a", "b"], ["A passage."], [Message("user", "Hi")])
    result = await solve_with(lambda _: "Answer: B", question, "mot")
    assert Result.model_validate_json(result.model_dump_json()).model_dump(mode="json") == result.model_dump(
        mode="json"
    )


async def test_solve_works_where_a_loop_is_running():
    assert antmoot.solve(QUESTION, "cot", model=ScriptedModel(lambda _: "Answer: 12")).answer == "12"


async def test_questions_on_one_engine_are_isolated():
    class Echo(Strategy):
        async def solve(self, run):
            reply = await run.ask(Request((Message("user", run.question.text),), temperature=1))
            return antmoot.Solution(reply.text, None)

    model = ScriptedModel(lambda request: str(request.seed), latency=lambda request: request.seed % 7 / 1000)
    async with Engine(model, embedder=HashingEmbedder()) as engine:
        together = await asyncio.gather(*(engine.solve(f"Q{number}", Echo()) for number in range(9)))
        assert together[5].reasoning == (await engine.solve("Q5", Echo())).reasoning
    assert {result.usage.calls for result in together} == {1}
