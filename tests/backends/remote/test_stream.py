"""Streams that are fragmented, padded, interrupted, stalled or unbounded."""

import asyncio
from itertools import chain, repeat

import pytest

from antmoot.backends.remote import client
from antmoot.core.errors import CallCancelled, ModelError, TransientError
from tests.support.remote import make_request, open_remote_model, send_request, wait_until
from tests.support.scripted import reply_in_sequence
from tests.support.server import DONE, Completion, Events, Raw, delta, event

USAGE = event({"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 3}})
VALID_EVENTS = [delta("Ants: "), delta("🐜 × 7"), delta(finish="stop"), USAGE, DONE]
COMPLETE_BODY = b'{"choices": [{"message": {"content": "Ants: \xf0\x9f\x90\x9c \xc3\x97 7"}}], ' + USAGE[22:]


def interleave_filler(filler):
    return Events([piece for valid_event in VALID_EVENTS for piece in (filler, valid_event)])


def make_usage(tokens):
    return {"prompt_tokens": 9, "completion_tokens": tokens}


@pytest.mark.parametrize(
    "reply",
    [
        Events(VALID_EVENTS),
        Events([bytes([byte]) for byte in b"".join(VALID_EVENTS)], pause=0.0005),
        Events([piece.replace(b"\n", b"\r\n") for piece in VALID_EVENTS]),
        Events(
            [piece.replace(b"data: ", b"data:  \t").replace(b"\n\n", b"  \n\n") for piece in VALID_EVENTS]
        ),
        Events(VALID_EVENTS[:-1]),
        Events(VALID_EVENTS[:-1], dropped=True),
        Events(chain(VALID_EVENTS, repeat(b"")), pause=0.01),
        interleave_filler(b"data:\n\n\n"),
        interleave_filler(b": keep-alive\n\nevent: ping\ndata: {}\n\n"),
        interleave_filler(delta("Another choice", "length", index=1)),
        Events([delta("Ants: ", usage=make_usage(1)), delta("🐜 × 7", "stop", usage=make_usage(3)), DONE]),
        Raw(200, b"\n\n  " + COMPLETE_BODY),
    ],
    ids="clean bytes crlf padded no-done cut-late left-open empty pings choices totals unstreamed".split(),  # noqa: SIM905
)
async def test_stream_variants_give_same_reply(reply):
    async with open_remote_model(reply, stall_timeout=2) as (_, model):
        actual = await model.complete(make_request())
    assert (actual.text, actual.finish, actual.warnings) == ("Ants: 🐜 × 7", "stop", ())
    assert (actual.usage.prompt_tokens, actual.usage.completion_tokens) == (9, 3)


@pytest.mark.parametrize(
    ("end", "dropped", "is_lost"),
    [
        ([], False, True),
        ([], True, True),
        ([DONE], False, True),
        ([b'data: {"choices": [{"del'], False, True),
        ([event("<html>"), *VALID_EVENTS], False, False),
        ([event({"error": "busy"}), *VALID_EVENTS], False, False),
        ([event({"object": "error", "message": "busy"}), *VALID_EVENTS], False, False),
    ],
)
async def test_failed_stream_is_discarded_with_estimated_usage(end, dropped, is_lost):
    async with open_remote_model(Events([delta("x" * 40), *end], dropped=dropped)) as (_, model):
        with pytest.raises(TransientError) as caught:
            await model.complete(make_request("y" * 80))
    usage = caught.value.usage
    expected_tokens = (184, 2048) if is_lost else (20, 10)
    assert (usage.prompt_tokens, usage.completion_tokens) == expected_tokens
    assert (usage.calls, usage.estimated) == (1, True)


async def test_finished_stream_without_usage_is_accepted():
    async with open_remote_model(Events(VALID_EVENTS[:3], dropped=True)) as (_, model):
        reply = await model.complete(make_request())
    assert (reply.text, reply.usage.estimated) == ("Ants: 🐜 × 7", True)


async def test_streaming_is_disabled_when_usage_is_missing():
    async with open_remote_model(
        lambda body: Events([*VALID_EVENTS[:3], DONE]) if "stream" in body else "7"
    ) as (
        _,
        model,
    ):
        replies = [await model.complete(make_request()) for _ in range(2)]
    assert [reply.usage.estimated for reply in replies] == [True, False]


@pytest.mark.parametrize("start", [[], [delta("It is")]])
@pytest.mark.parametrize("filler", [b"", b": working\n\n", b" ", delta("")], ids=repr)
async def test_stall_timer_is_reset_only_by_tokens(start, filler):
    async with open_remote_model(Events(chain(start, repeat(filler)), pause=0.01), stall_timeout=0.2) as (
        server,
        model,
    ):
        with pytest.raises(TransientError, match=r"sent no token for 0\.2 seconds") as caught:
            await model.complete(make_request())
        await wait_until(lambda: not server.connections)
    assert caught.value.usage.estimated


async def test_slow_stream_reaches_request_timeout():
    async with open_remote_model(Events(repeat(delta("x")), pause=0.01), stall_timeout=0.5, timeout=0.8) as (
        _,
        model,
    ):
        with pytest.raises(ModelError, match="no complete reply"):
            await model.complete(make_request())


async def test_runaway_stream_is_truncated_and_closed():
    async with open_remote_model(Events(repeat(delta("Answer: 1\n" * 20)), pause=0.001)) as (server, model):
        reply = await model.complete(make_request(max_tokens=20))
        await wait_until(lambda: not server.connections)
    assert (reply.finish, reply.usage.estimated) == ("length", True)
    assert reply.usage.completion_tokens > 20
    assert "ignores max_tokens" in reply.warnings[0]


async def test_buffered_reply_over_max_tokens_is_accepted():
    async with open_remote_model(Events([b"".join([delta("x" * 5000), *VALID_EVENTS])])) as (_, model):
        reply = await model.complete(make_request(max_tokens=20))
    assert (reply.finish, reply.text[-1]) == ("stop", "7")


@pytest.mark.parametrize("reply", [Raw(200, b" " * 5000), Raw(500, b" " * 5000), Events(repeat(delta("")))])
async def test_oversized_body_is_rejected(monkeypatch, reply):
    monkeypatch.setattr(client, "MAX_BODY_SIZE", 4000)
    async with open_remote_model(reply) as (_, model):
        with pytest.raises(TransientError, match="is larger than"):
            await model.complete(make_request())


async def test_cancelled_call_closes_connection_and_is_charged():
    async def get_cancelled_usage():
        with pytest.raises(CallCancelled) as caught:
            await model.complete(make_request())
        return caught.value.usage

    async with open_remote_model(lambda _: Events(repeat(delta("more ")), pause=0.02)) as (server, model):
        tasks = [asyncio.create_task(get_cancelled_usage()) for _ in range(8)]
        await wait_until(lambda: server.usage.calls == 8)
        for task in tasks:
            task.cancel()
        assert all(usage.estimated for usage in await asyncio.gather(*tasks))
        await wait_until(lambda: not server.connections)


async def test_connection_is_reused():
    async with open_remote_model(reply_in_sequence(Events(VALID_EVENTS), Completion("7"))) as (server, model):
        await send_request(model, make_request())
        initial_connections = set(server.connections)
        await send_request(model, make_request())
        assert server.connections == initial_connections != set()
