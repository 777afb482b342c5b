"""Load balancing and failover across the replicas of one model."""

import asyncio
from contextlib import ExitStack, asynccontextmanager

import pytest

import antmoot
from antmoot import SC, Config, Engine
from antmoot.backends.remote import rate_limit
from antmoot.core.errors import FatalError
from tests.support.arithmetic_questions import make_solution, make_sum_questions, parse_number
from tests.support.remote import wait_until
from tests.support.scripted import HashingEmbedder
from tests.support.server import HANG, Server, error_response, get_prompt


def solve_sum(body):
    return make_solution(get_prompt(body))


@pytest.fixture
def servers():
    with ExitStack() as stack:
        yield [stack.enter_context(Server(solve_sum, latency=lambda _: 0.02)) for _ in range(3)]


def make_config(servers, name="m", **settings):
    return Config(
        models={name: {"model": "mock", "base_url": [server.url for server in servers], **settings}}
    )


@asynccontextmanager
async def open_solver(servers, **settings):
    async def solve_questions(count, strategy="cot"):
        rows = make_sum_questions(count)
        results = await asyncio.gather(*(engine.solve(row["question"], strategy) for row in rows))
        assert [result.answer for result in results] == [row["answer"] for row in rows]
        return results

    async with Engine("m", config=make_config(servers, **settings), embedder=HashingEmbedder()) as engine:
        yield solve_questions


async def test_questions_are_balanced_and_keep_their_replica(servers):
    async with open_solver(servers, concurrency=4) as solve_questions:
        await solve_questions(12, antmoot.Debate())
    questions_by_server = [{parse_number(get_prompt(body)) for body in server.requests} for server in servers]
    assert [len(questions) for questions in questions_by_server] == [4, 4, 4]
    assert max(server.max_in_flight for server in servers) <= 4


async def test_down_replica_is_skipped_then_probed(servers, monkeypatch):
    monkeypatch.setattr(rate_limit, "INITIAL_COOLDOWN", 0.01)
    servers[0].__exit__()
    async with open_solver(servers) as solve_questions:
        results = await solve_questions(9)
        assert {result.usage.calls for result in results} == {1}
        assert f"the replica at {servers[0].url} is down" in results[-1].warnings[0]
        servers[0].__enter__()
        async with asyncio.timeout(10):
            while not servers[0].requests:
                await solve_questions(30)
        assert (await solve_questions(1))[0].warnings == []


@pytest.mark.parametrize(
    "failure",
    [
        error_response(500),
        error_response(404, "model 'mock' not found"),
        error_response(429, headers={"retry-after": 100}),
        HANG,
    ],
    ids=["500", "wrong model", "long pause", "silent"],
)
async def test_failing_replica_fails_over(servers, failure):
    servers[0].reply = failure
    async with open_solver(servers, timeout=1, concurrency=4) as solve_questions:
        results = await solve_questions(9, SC(samples=4))
    assert {result.confidence for result in results} == {1}
    assert "lost" not in str([result.warnings for result in results])
    assert 0 < servers[0].usage.calls < 12


async def test_all_replicas_down_is_fatal(servers):
    for server in servers:
        server.__exit__()
    async with open_solver(servers) as solve_questions:
        with pytest.raises(FatalError, match="cannot reach"):
            await solve_questions(1)


async def test_rate_limit_throttles_only_its_replica(servers):
    servers[0].reply = lambda body: (
        error_response(429, headers={"retry-after-ms": 1}) if is_limited.pop() else solve_sum(body)
    )
    is_limited = [False] * 9 + [True]
    async with Engine("m", config=make_config(servers, concurrency=8)) as engine:
        await asyncio.gather(*(engine.solve(row["question"], "cot") for row in make_sum_questions(3)))
        assert [int(replica.limiter.limit) for replica in engine.pool[0].replicas.connections] == [4, 8, 8]


async def test_capacity_sums_replica_limits(servers):
    config = make_config(servers, concurrency=4)
    async with Engine("m", config=config, embedder=HashingEmbedder()) as engine:
        assert engine.pool[0].capacity.max_concurrent_requests == 12


async def test_batch_survives_replica_shutdown(servers, tmp_path):
    options = {
        "model": "m",
        "config": make_config(servers, concurrency=4),
        "out": tmp_path,
        "progress": False,
    }
    task = asyncio.create_task(
        asyncio.to_thread(antmoot.run, make_sum_questions(60), SC(samples=3), **options)
    )
    await wait_until(lambda: servers[0].usage.calls >= 12)
    servers[0].__exit__()
    batch_result = await task
    assert [row.result.answer for row in batch_result] == [row["answer"] for row in make_sum_questions(60)]
    assert {(row.error, row.result.confidence) for row in batch_result} == {(None, 1)}


def test_journal_identity_depends_on_name_not_replicas(servers, tmp_path):
    def count_calls(name, replicas, **options):
        initial_calls = sum(server.usage.calls for server in servers)
        antmoot.run(
            make_sum_questions(3),
            "cot",
            model=name,
            config=make_config(replicas, name),
            progress=False,
            **options,
        )
        return sum(server.usage.calls for server in servers) - initial_calls

    assert count_calls("m", servers[:1], out=tmp_path / "a") == 3
    assert count_calls("m", servers[::-1], out=tmp_path / "a") == 0
    assert count_calls("m", servers[1:], out=tmp_path / "b", replay=tmp_path / "a") == 0
    assert count_calls("other", servers, out=tmp_path / "c", replay=tmp_path / "a") == 3
