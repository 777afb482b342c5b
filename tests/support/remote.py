"""Helpers that connect a `RemoteModel` to the scripted server."""

import asyncio
from contextlib import asynccontextmanager, nullcontext

from antmoot import Engine
from antmoot.backends.factory import ModelSettings, open_model
from antmoot.backends.remote import Endpoint, RemoteModel
from antmoot.core.ports import Request
from antmoot.core.question import Message, Question
from antmoot.core.run import Run
from tests.support.scripted import HashingEmbedder
from tests.support.server import Server


@asynccontextmanager
async def open_remote_model(
    reply="7", *, server=None, model="mock", prefix="", latency=None, stops=True, **settings
):
    with nullcontext(server) if server else Server(reply, latency=latency, stops=stops) as server:
        remote_model = RemoteModel(Endpoint.from_url(server.url, prefix=prefix), model, **settings)
        try:
            yield server, remote_model
        finally:
            await remote_model.close()


@asynccontextmanager
async def open_configured_model(server, name, **settings):
    """Open the model of a config entry `name` that has `settings` and the server's URL."""
    model = await open_model(name, {name: ModelSettings(model="mock", base_url=server.url, **settings)})
    try:
        yield model
    finally:
        await model.close()


def make_request(text="Why?", **settings):
    return Request((Message("user", text),), **settings)


def make_run(model, **settings):
    return Run(Question("Why?"), {model.name: model}, [model.name], embedder=None, sandbox=None, **settings)


async def send_request(model, request):
    """Send one request through a `Run`, which retries transient errors."""
    return await make_run(model).ask(request)


async def solve_at(
    server, strategy, text="A box holds 6 eggs. How many are in 7 boxes?", budget=None, **settings
):
    """Solve one question, and check that the result and the server count the same number of calls."""
    initial_calls = server.usage.calls
    async with (
        open_remote_model(server=server, **settings) as (_, model),
        Engine(model, embedder=HashingEmbedder()) as engine,
    ):
        result = await engine.solve(text, strategy, budget=budget)
    await wait_until(lambda: server.usage.calls - initial_calls == result.usage.calls)
    return result


async def wait_until(condition):
    """Poll `condition`, which the server's threads make true, for up to 10 seconds."""
    async with asyncio.timeout(10):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)
