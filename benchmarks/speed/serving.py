"""Measures `antmoot serve` on an instant loopback backend: latency, contention, memory and cancellation.

Usage: python -m benchmarks.speed.serving [SOAK_REQUESTS]
"""

import asyncio
import json
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from statistics import median

import psutil

CHAT_PATH = "/v1/chat/completions"
CLIENT_COUNT, CALLS_PER_CLIENT, TIMED_REQUEST_COUNT = 200, 16, 500


def run_backend():
    """Serve a model that doubles the question's number, or without a number waits for a disconnect."""
    from fastapi import FastAPI, Request, Response

    from antmoot.server.runtime import create_http_server, get_listener_url, open_listener

    app, counters = FastAPI(), {"calls": 0, "waiting": 0}
    app.get("/counters")(lambda: counters)

    @app.post(CHAT_PATH)
    async def complete_chat(request: Request):
        counters["calls"] += 1
        number = re.search(r"(\d+) times", (await request.json())["messages"][-1]["content"])
        if not number:
            counters["waiting"] += 1
            await request.receive()
            counters["waiting"] -= 1
            return Response()
        choice = {"message": {"content": f"Answer: {2 * int(number[1])}"}, "finish_reason": "stop"}
        usage = {"prompt_tokens": 200, "completion_tokens": 4}
        return Response(json.dumps({"choices": [choice], "usage": usage}), media_type="application/json")

    listener = open_listener("127.0.0.1", 0, None)
    print(get_listener_url(listener), file=sys.stderr)
    asyncio.run(create_http_server(app).serve([listener]))


@contextmanager
def start_process(*arguments):
    """Start a Python server, and yield its address and its process."""
    child = subprocess.Popen([sys.executable, *arguments], stderr=subprocess.PIPE, text=True)
    try:
        address = re.search(r"127\.0\.0\.1:\d+", child.stderr.readline())[0]
        threading.Thread(target=child.stderr.read, daemon=True).start()
        yield address, psutil.Process(child.pid)
    finally:
        child.terminate()
        child.wait()


def start_antmoot(upstream, *flags):
    return start_process(
        "-m", "antmoot", "serve", "--port=0", "-m", "x", f"--base-url=http://{upstream}", *flags
    )


def send_question(connection, number, model, stream=False, history=(), **options):
    messages = [*history, {"role": "user", "content": f"What is {number} times 2?"}]
    body = {"model": model, "messages": messages, "stream": stream, "antmoot": {"options": options}}
    connection.request("POST", CHAT_PATH, json.dumps(body).encode(), {"content-type": "application/json"})


def check_reply(connection, number, *args, **options):
    """Send a question, and return whether the reply answers that question."""
    send_question(connection, number, *args, **options)
    return f'Answer: {2 * number}"' in connection.getresponse().read().decode()


def get_json(address, path):
    with closing(HTTPConnection(address)) as connection:
        connection.request("GET", path)
        return json.load(connection.getresponse())


def time_action(action, *arguments):
    start = time.perf_counter()
    assert action(*arguments)
    return time.perf_counter() - start


def measure_latency(upstream, server):
    with closing(HTTPConnection(upstream)) as direct, closing(HTTPConnection(server)) as proxied:
        pairs = [
            [time_action(check_reply, connection, n, "plain") for connection in (direct, proxied)]
            for n in range(TIMED_REQUEST_COUNT)
        ]
    direct_milliseconds, proxied_milliseconds = (1000 * median(times) for times in zip(*pairs, strict=True))
    print(
        f"plain adds {proxied_milliseconds - direct_milliseconds:.1f} ms at the median "
        f"({direct_milliseconds:.1f} ms direct, ratio {proxied_milliseconds / direct_milliseconds:.1f})"
    )


def measure_contention(upstream, server):
    def run_client(number):
        with closing(HTTPConnection(server)) as connection:
            return check_reply(connection, number, "sc", samples=CALLS_PER_CLIENT)

    initial_calls, listing_seconds = get_json(upstream, "/counters")["calls"], []
    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        clients = [pool.submit(run_client, number) for number in range(CLIENT_COUNT)]
        while not all(future.done() for future in clients):
            listing_seconds.append(time_action(get_json, server, "/v1/models"))
            time.sleep(0.1)
    correct_count, calls = (
        sum(future.result() for future in clients),
        get_json(upstream, "/counters")["calls"] - initial_calls,
    )
    print(f"{correct_count} of {CLIENT_COUNT} clients answered on one slot, in {calls:,} calls")
    print(f"the slowest /v1/models meanwhile took {max(listing_seconds):.2f} s")


def measure_memory(server, server_process, request_count):
    def run_client(numbers):
        with closing(HTTPConnection(server)) as connection:
            return sum(
                check_reply(connection, n, ("plain", "cot", "adaptive")[n % 3], n % 2 == 0) for n in numbers
            )

    correct_count, memory, batch_size = 0, [], request_count // 5
    with ThreadPoolExecutor(25) as pool:
        for start in range(0, request_count, batch_size):
            correct_count += sum(
                pool.map(run_client, (range(start + offset, start + batch_size, 25) for offset in range(25)))
            )
            memory.append(server_process.memory_info().rss / 2**20)
    print(f"{correct_count:,} of {request_count:,} requests answered")
    print(
        f"MiB after each fifth: {[round(mebibytes, 1) for mebibytes in memory]}, "
        f"ratio {memory[-1] / memory[0]:.2f}"
    )


def measure_disconnect(upstream, server):
    def wait_for_pending_calls(calls):
        while get_json(upstream, "/counters")["waiting"] != calls:
            time.sleep(0.002)
        return True

    with closing(HTTPConnection(server)) as connection:
        send_question(connection, "pi", "sc", samples=8)
        wait_for_pending_calls(8)
    print(
        f"8 calls ended {1000 * time_action(wait_for_pending_calls, 0):.0f} ms after their client "
        f"disconnected"
    )


def main(request_count=10_000):
    with start_process(__file__, "backend") as (upstream, _):
        with start_antmoot(upstream) as (server, server_process):
            measure_latency(upstream, server)
            measure_disconnect(upstream, server)
            measure_memory(server, server_process, int(request_count))
        with start_antmoot(upstream, "--concurrency=1") as (server, _):
            measure_contention(upstream, server)


if __name__ == "__main__":
    run_backend() if sys.argv[1:] == ["backend"] else main(*sys.argv[1:])
