"""The queue, concurrent clients, and disconnects."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from antmoot.server import runtime
from antmoot.server.context import MAX_CONCURRENT_CALLS
from antmoot.server.errors import ApiError
from antmoot.server.queue import FairQueue
from tests.support.scripted import ScriptedModel
from tests.support.server import Events, Server, delta
from tests.support.serving import (
    SUM,
    TIMEOUT_SECONDS,
    WORKED,
    make_user_messages,
    parse_events,
    start_server,
    wait_until,
)


async def test_queue_serves_clients_round_robin():
    fair_queue, order = FairQueue(max_active=1, max_waiting=10), []
    waiting = [(client, fair_queue.acquire_slot(client)) for client in "aaaabbc"]
    while waiting:
        (admitted,) = [entry for entry in waiting if entry[1].done()]
        order.append(admitted[0])
        waiting.remove(admitted)
        fair_queue.release_slot(*admitted)
    assert "".join(order) == "aabcaba"
    assert fair_queue.active_count == fair_queue.waiting_count == 0


async def test_full_queue_evicts_from_largest_client():
    fair_queue = FairQueue(max_active=1, max_waiting=3)
    *_, last = [fair_queue.acquire_slot("greedy") for _ in range(4)]
    with pytest.raises(ApiError):
        fair_queue.acquire_slot("greedy")
    other_slot = fair_queue.acquire_slot("modest")
    assert (last.result(), other_slot.done(), fair_queue.waiting_count) == (False, False, 3)
    fair_queue.release_slot("greedy", last)
    fair_queue.release_slot("modest", other_slot)
    assert (fair_queue.active_count, fair_queue.waiting_count) == (1, 2)


def test_full_queue_returns_429_and_still_lists_models():
    release = threading.Event()
    with (
        Server(lambda _: release.wait(TIMEOUT_SECONDS) and WORKED) as backend,
        start_server(backend, max_active_requests=1, max_queued_requests=1) as server,
        ThreadPoolExecutor() as pool,
    ):
        admitted = [pool.submit(server.post) for _ in range(2)]
        wait_until(lambda: server.get_metric("antmoot_waiting") == 1)
        for stream in (False, True):
            response = server.post(stream=stream)
            assert (response.status_code, response.headers["retry-after"]) == (429, "2")
        assert server.http.get("/v1/models").status_code == 200
        release.set()
        assert [future.result().status_code for future in admitted] == [200, 200]


async def test_server_answers_200_concurrent_clients_through_one_slot():
    def double_number(body):
        return f"Answer: {2 * int(body['messages'][-1]['content'].split()[2])}"

    async def request_answer(http, number):
        body = {"question": f"What is {number} times 2?", "strategy": "sc", "options": {"samples": 2}}
        return (await http.post("/v1/solve", json=body)).json()["answer"]

    with Server(double_number) as backend, start_server(backend, concurrency=1) as server:
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
        async with httpx2.AsyncClient(base_url=server.url, limits=limits, timeout=120) as http:
            answers = await asyncio.gather(*(request_answer(http, number) for number in range(200)))
        assert server.get_metric("antmoot_calls_total") == len(backend.requests) == 400
    assert answers == [str(2 * number) for number in range(200)]
    assert backend.max_in_flight == 1


def test_shutdown_sends_error_to_clients(monkeypatch):
    monkeypatch.setattr(runtime, "SHUTDOWN_TIMEOUT_SECONDS", 0.3)
    with (
        start_server(ScriptedModel(str, latency=lambda _: TIMEOUT_SECONDS)) as server,
        ThreadPoolExecutor() as pool,
    ):
        buffered, streamed = [pool.submit(server.post, stream=stream) for stream in (False, True)]
        wait_until(lambda: server.backend.in_flight == 2)
        server.server.should_exit = True
        assert buffered.result().status_code == 503
        assert parse_events(streamed.result())[-1][1]["error"]["code"] == "shutting_down"


def test_wide_search_has_limited_concurrency():
    model = ScriptedModel(lambda _: WORKED, latency=lambda _: 0.01)
    with start_server(model) as server:
        server.post(model="sc", antmoot={"options": {"samples": 64}})
    assert (len(model.requests), model.max_in_flight) == (64, MAX_CONCURRENT_CALLS)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("model", ["sc", "plain"])
async def test_disconnect_cancels_active_and_queued_requests(model, stream):
    def stream_forever(_):
        return Events(itertools.chain([delta("Six")], itertools.repeat(b": wait\n\n")), pause=0.02)

    with (
        Server(stream_forever) as backend,
        start_server(backend, max_active_requests=1, concurrency=2) as server,
    ):
        async with httpx2.AsyncClient(base_url=server.url, timeout=TIMEOUT_SECONDS) as http:
            body = {"model": model, "messages": make_user_messages(SUM), "stream": stream}
            clients = []
            for is_ready in (
                lambda: len(backend.requests) == 1,
                lambda: server.get_metric("antmoot_waiting"),
            ):
                clients.append(asyncio.create_task(http.post("/v1/chat/completions", json=body)))
                await asyncio.to_thread(wait_until, is_ready)
            clients[1].cancel()
            await asyncio.to_thread(wait_until, lambda: not server.get_metric("antmoot_waiting"))
            clients[0].cancel()
            await asyncio.wait(clients)
        wait_until(lambda: not backend.connections and not server.get_metric("antmoot_active"))
        assert server.get_metric(f'antmoot_requests_total{{model="{model}",status="499"}}') == 2
        assert server.get_metric("antmoot_calls_total") == len(backend.requests) == 1
        assert backend.requests[0].get("n") == {"sc": 2, "plain": None}[model]
