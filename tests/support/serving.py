"""Runs antmoot's server on loopback, over HTTP, in a separate thread."""

import asyncio
import json
import threading
import time
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass

import httpx2
import openai
import uvicorn

from antmoot import Engine
from antmoot.server.app import create_app
from antmoot.server.config import ServerConfig
from antmoot.server.runtime import create_http_server, get_listener_url, open_listener
from tests.support.scripted import HashingEmbedder
from tests.support.server import Server

SUM = "What is 6 times 7?"
WORKED = "Six sevens are 6 * 7 = 42.\nAnswer: 42"
TIMEOUT_SECONDS = 20


def make_user_messages(content):
    return [{"role": "user", "content": content}]


@dataclass
class RunningServer:
    backend: object
    url: str
    http: httpx2.Client
    client: openai.OpenAI
    server: uvicorn.Server

    def chat(self, model="cot", text=SUM, **fields):
        return self.client.chat.completions.create(
            **{"model": model, "messages": make_user_messages(text), **fields}
        )

    def post(self, headers=None, **fields):
        body = {"model": "cot", "messages": make_user_messages(SUM), **fields}
        return self.http.post("/v1/chat/completions", json=body, headers=headers)

    def get_metric(self, name):
        lines = self.http.get("/metrics").text.splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(name))


@contextmanager
def start_server(backend, *, observers=(), concurrency=None, config=None, **server_options):
    """Serve `backend`: a scripted `Server`, or a `Model` that substitutes for an embedded model."""
    model_options = (
        {"model": "mock", "base_url": backend.url} if isinstance(backend, Server) else {"model": backend}
    )
    started = Future()

    async def run():
        async with Engine(
            **model_options, embedder=HashingEmbedder(), concurrency=concurrency, config=config
        ) as engine:
            server = create_http_server(create_app(engine, ServerConfig(**server_options), observers))
            started.set_result(server)
            await server.serve([listener])

    with open_listener("127.0.0.1", 0, None) as listener:
        url, thread = (
            get_listener_url(listener),
            threading.Thread(target=asyncio.run, args=(run(),), daemon=True),
        )
        thread.start()
        server = started.result(TIMEOUT_SECONDS)
        try:
            with httpx2.Client(base_url=url, timeout=TIMEOUT_SECONDS, verify=False) as http:
                key = server_options.get("key") or "none"
                client = openai.OpenAI(base_url=f"{url}/v1", api_key=key, http_client=http)
                yield RunningServer(backend, url, http, client, server)
        finally:
            server.should_exit = True
            thread.join(TIMEOUT_SECONDS)


def parse_events(response):
    """Return the name and the data of each event in a stream."""
    return [
        (event.event, event.data if event.data == "[DONE]" else json.loads(event.data))
        for event in httpx2.EventSource(response)
    ]


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
