"""Strategies against a remote server: restarted prefills, long prompts, identical samples and failures."""

import asyncio
import random

import pytest

import antmoot
from antmoot import SC, MoA, MoT, Strategy
from antmoot.core.errors import ContextOverflowError
from antmoot.reasoning.prompts import opening
from antmoot.reasoning.tree import ThoughtTree
from tests.support.arithmetic_questions import make_solution, make_sum_questions
from tests.support.flaky import make_flaky_script
from tests.support.remote import make_request, make_run, open_remote_model, solve_at
from tests.support.server import Completion, Server, error_response, get_prompt

STEPS = ["A box has 6.", "There are 7 boxes.", "So 6 * 7 = 42.", "Answer: 42"]
LONG_REPLY = "Each of the seven boxes holds six eggs, and none of the eggs is broken or missing.\nAnswer: 42"
OVERFLOW_RESPONSE = error_response(400, code="context_length_exceeded")


class SampledPath(Strategy):
    async def solve(self, run):
        tree = ThoughtTree(run, "tree", opening(run.question), depth=4, branch=2)
        node = tree.root
        while not node.solution:
            node.draft = None
            node = (await tree.expand(node))[-1]
        return node.solution


@pytest.mark.parametrize("behaviour", ["continues", "echoes", "restarts", "repeats a step"])
async def test_tree_repeats_no_step_for_any_prefill_behaviour(behaviour):
    def respond(body):
        last = body["messages"][-1]
        step_count = sum(step in last["content"] for step in STEPS)
        prefilled = last["role"] == "assistant"
        if behaviour == "echoes" and prefilled:
            return last["content"] + "\n".join(STEPS[step_count : step_count + 1 if "stop" in body else None])
        start = (
            0
            if behaviour == "restarts" and prefilled
            else max(0, step_count - (behaviour == "repeats a step"))
        )
        is_single_step = "only the next step" in last["content"] or "stop" in body
        return "\n".join(STEPS[start : start + 1 if is_single_step else None])

    with Server(respond, stops=False) as server:
        result = await solve_at(server, SampledPath(), prefill=behaviour != "repeats a step")
    assert result.reasoning.splitlines() == STEPS
    assert ("ignores a prefill" in str(result.warnings)) == (behaviour == "restarts")


async def test_overflowed_prompt_is_not_resent_with_another_seed():
    async with open_remote_model(OVERFLOW_RESPONSE) as (server, model):
        run = make_run(model)
        with pytest.raises(ContextOverflowError):
            await run.map(run.ask, [make_request(temperature=1)] * 8, until=lambda _: False)
    assert server.usage.calls == 1


@pytest.mark.parametrize("strategy", [MoA(), MoT(early_stop=False, expert_trees=False), "got", "debate"])
async def test_strategy_votes_when_aggregation_overflows(strategy):
    def respond(body):
        if "Solution 1:" in get_prompt(body):
            return OVERFLOW_RESPONSE
        return f"Try {body.get('seed')}.\nAnswer: {41 if len(server.requests) == 1 else 42}"

    with Server(respond) as server:
        result = await solve_at(server, strategy)
    assert (bool(result.answer), result.error) == (True, None)
    assert "too long" in str(result.warnings)


@pytest.mark.parametrize("strategy", ["sc", "adaptive", "moa"])
async def test_identical_samples_warn(strategy):
    with Server(LONG_REPLY) as server:
        result = await solve_at(server, strategy)
    assert len({body["seed"] for body in server.requests[:4]}) == 4
    assert "identical" in result.warnings[0]


async def test_one_distinct_sample_suppresses_warning():
    with Server(lambda _: LONG_REPLY if len(server.requests) < 8 else f"Well. {LONG_REPLY}") as server:
        assert (await solve_at(server, SC(), concurrency=1)).warnings == []


async def test_tie_break_is_independent_of_reply_order():
    async def get_winner(latency_seed):
        delays = random.Random(latency_seed)
        with Server(lambda body: f"Answer: {body['seed']}", latency=lambda _: delays.random() / 50) as server:
            return (await solve_at(server, SC())).answer

    assert len({await get_winner(latency_seed) for latency_seed in range(4)}) == 1


async def test_unparsable_validation_is_excluded_from_confidence():
    def respond(body):
        if "Yes or No" not in get_prompt(body):
            return "Answer: 42"
        return "Hmm" if "Cook" in get_prompt(body) else "Yes"

    with Server(respond) as server:
        result = await solve_at(server, MoT(experts=["Cook", "Baker", "Grocer"], verifier="judge"))
    assert (result.stop, result.confidence) == ("accepted", pytest.approx(1))


async def test_truncated_and_refused_samples_abstain_with_warnings():
    def respond(_):
        completions = [Completion("Answer: 4", "length"), Completion(None, message={"refusal": "Answer: 4"})]
        return completions[len(server.requests) % 2] if len(server.requests) > 1 else "Answer: 42"

    with Server(respond) as server:
        result = await solve_at(server, SC(), concurrency=1)
    assert result.answer == "42"
    assert ["truncated" in result.warnings[0], "refused to answer" in result.warnings[1]] == [True, True]


async def test_batch_of_1000_completes_with_20_percent_failures(tmp_path):
    with Server(make_flaky_script(lambda body: make_solution(get_prompt(body)), failure_rate=0.2)) as server:
        options = {"model": "mock", "base_url": server.url, "out": tmp_path, "progress": False}
        batch_result = await asyncio.to_thread(antmoot.run, make_sum_questions(1000), "cot", **options)
    assert [row.result.answer for row in batch_result] == [row["answer"] for row in make_sum_questions(1000)]
    assert batch_result.status.failed == 0
    assert 1200 < server.usage.calls == batch_result.status.spent.calls
    assert "Answer: 50" not in (tmp_path / "journal.jsonl").read_text()


REVISED = "Step 1: 6 * 7 = 42.\nAnswer: 42"


@pytest.mark.parametrize(
    ("revise", "expects_warning"),
    [
        (lambda prefill: REVISED.removeprefix("Step 1:"), False),
        (lambda prefill: prefill + REVISED.removeprefix("Step 1:"), False),
        (lambda prefill: REVISED, False),
        (lambda prefill: f"{prefill.partition('\n')[0]}\n\n{REVISED}", True),
    ],
    ids=["continued", "echoed", "ignored", "restarted"],
)
async def test_revision_is_identical_for_any_prefill_behaviour(revise, expects_warning):
    def script(body):
        last = body["messages"][-1]
        if last["role"] == "assistant":
            return revise(last["content"])
        return REVISED if "Solution 1" in get_prompt(body) else "Answer: 41"

    with Server(script) as server:
        result = await solve_at(server, MoA(layers=2, samples=1), prefill=True)
    assert result.reasoning == REVISED
    assert any("ignores a prefill" in warning for warning in result.warnings) == expects_warning
