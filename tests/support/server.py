"""A scripted OpenAI-compatible server on loopback, over real HTTP.

    with Server(lambda body: f"You said {get_prompt(body)}") as server:
        result = antmoot.solve("Why?", "cot", model="mock", base_url=server.url)
    assert result.usage.calls == server.usage.calls

It runs on its own threads, so it serves sync tests, async tests and subprocesses alike.
"""

import itertools
import json
import math
import re
import selectors
import socket
import threading
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from antmoot.core.usage import Usage


@dataclass(frozen=True)
class Completion:
    """A reply with a finish reason, log-probabilities, usage or extra fields."""

    text: str | None = ""
    finish: str | None = "stop"
    message: dict = field(default_factory=dict)
    """Additional fields of the message, such as `reasoning_content` or `refusal`."""
    labels: dict = field(default_factory=dict)
    """The probabilities of the first token, sent if the request asks for them."""
    usage: dict | None = None
    """Overrides the computed usage. An empty dict omits the usage from the response."""
    logprob: float | None = None
    """The log-probability of every token, sent if the request asks for it."""
    fields: dict = field(default_factory=dict)
    """Additional fields of the document and of each chunk, such as `system_fingerprint`."""


def make_tool_calls(*calls, text=None):
    """Build a reply that calls tools. Each call is `(name, arguments)`, with a dict or JSON text."""
    tool_calls = [
        {
            "id": f"call_{index}",
            "type": "function",
            "function": {
                "name": name,
                "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments),
            },
        }
        for index, (name, arguments) in enumerate(calls)
    ]
    return Completion(text, "tool_calls", message={"tool_calls": tool_calls})


@dataclass(frozen=True)
class Raw:
    """An arbitrary HTTP response. The body is bytes, or a value to send as JSON."""

    status: int
    body: object = b""
    headers: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Events:
    """A stream. Each piece is written separately, after `pause` seconds, until the client disconnects."""

    pieces: Iterable[bytes]
    pause: float = 0
    dropped: bool = False
    """Whether the connection is aborted after the last piece."""


def event(data):
    return f"data: {data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)}\n\n".encode()


def delta(text=None, finish=None, *, index=0, **fields):
    """Encode one chunk of a streamed reply as an event."""
    return event(
        {"choices": [{"index": index, "delta": {"content": text}, "finish_reason": finish}], **fields}
    )


DONE = event("[DONE]")
DROP = object()
"""Close the connection without a response."""
HANG = object()
"""Send nothing until the server stops."""
TRICKLE = object()
"""Send a 200 and then whitespace until the client disconnects."""


def error_response(status, message="it failed", *, headers=None, **fields):
    return Raw(status, {"error": {"message": message, **fields}}, headers or {})


def get_prompt(body):
    return "\n".join(message.get("content") or "" for message in body["messages"])


def count_tokens(text):
    return math.ceil(len(text) / 4)


class Server:
    """`reply` is a text, `Completion`, `Raw`, `Events`, `DROP`, `HANG` or `TRICKLE`, or a function to one.

    `latency` maps the body to seconds. Like a real server it honours `max_tokens`, and stop strings
    unless `stops` is false, and streams if asked. With `key` it refuses any other key. `usage_in` is where
    a stream has its usage: in a `separate` chunk, in the `finish` chunk, or in `every` chunk.

    It ignores `n` unless `max_choices` is set. Then, as in vLLM, choice `i` is the reply to the body with
    `seed + i`, and a larger `n` is refused.
    """

    def __init__(
        self,
        reply="The answer is 42.",
        *,
        latency=None,
        models=("mock",),
        key=None,
        stops=True,
        usage_in="separate",
        max_choices=None,
        ssl_context=None,
    ):
        self.reply, self.latency, self.models, self.key, self.stops = reply, latency, models, key, stops
        self.usage_in, self.max_choices, self.port = usage_in, max_choices, 0
        self.ssl_context = ssl_context
        self.requests = []
        """The body of each chat request, in order of arrival."""
        self.embedded = []
        """The texts of each embeddings request."""
        self.headers = []
        """The headers of every request, with lower-case names."""
        self.usage = Usage()
        """A call for each chat request received, and the tokens reported."""
        self.in_flight = self.max_in_flight = 0
        self.stopping = threading.Event()
        self._lock = threading.Lock()

    def __enter__(self):
        """Start the server. When it is entered again, it listens on the same port."""
        self.stopping.clear()
        self._http = _Listener(self)
        self.port, self.connections = self._http.server_port, self._http.connections
        self.url = f"{'https' if self.ssl_context else 'http'}://127.0.0.1:{self.port}/v1"
        self._thread = threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self._http.shutdown()
        self._http.server_close()
        self._thread.join()

    def respond(self, path, headers, body):
        is_chat = path == "/v1/chat/completions"
        with self._lock:
            self.headers.append(headers)
            if is_chat:
                self.requests.append(body)
                self.usage += Usage(calls=1)
        if self.key and headers.get("authorization") != f"Bearer {self.key}":
            return error_response(
                401, f"Incorrect API key: {headers.get('authorization')}", code="invalid_api_key"
            )
        if is_chat:
            return self._handle_chat(body)
        if path == "/v1/models":
            return Raw(200, {"object": "list", "data": [{"id": name} for name in self.models]})
        if path == "/v1/embeddings":
            self.embedded.append(body["input"])
            rows = [
                {"index": index, "embedding": _embed_text(text)} for index, text in enumerate(body["input"])
            ]
            return Raw(200, {"object": "list", "data": rows})
        return error_response(404, "Not Found")

    def _handle_chat(self, body):
        choice_count = body.get("n", 1) if self.max_choices else 1
        if choice_count > (self.max_choices or 1):
            return error_response(400, f"Field 'n': Value must be between 1 <= value <= {self.max_choices}")
        bodies = [body, *({**body, "seed": body.get("seed", 0) + index} for index in range(1, choice_count))]
        with self._lock:
            self.in_flight += 1
            self.max_in_flight = max(self.max_in_flight, self.in_flight)
        try:
            replies = [self.reply(body) if callable(self.reply) else self.reply for body in bodies]
            self.stopping.wait(None if HANG in replies else self.latency(body) if self.latency else 0)
        finally:
            with self._lock:
                self.in_flight -= 1
        replies = [Completion(reply) if isinstance(reply, str) else reply for reply in replies]
        for reply in replies:
            if not isinstance(reply, Completion):
                return reply
        return self._build_response(body, [self._truncate_reply(body, reply) for reply in replies])

    def _truncate_reply(self, body, reply):
        if not (text := reply.text):
            return reply
        for stop in body.get("stop", ()) if self.stops else ():
            text = text.partition(stop)[0]
        max_tokens = body.get("max_completion_tokens") or body.get("max_tokens") or math.inf
        if count_tokens(text) > max_tokens:
            return replace(reply, text=text[: max_tokens * 4], finish="length")
        return replace(reply, text=text)

    def _build_response(self, body, replies):
        choices = [_build_choice(body, reply, index) for index, reply in enumerate(replies)]
        usage, fields = replies[0].usage, replies[0].fields
        if usage is None:
            usage = {
                "prompt_tokens": count_tokens(get_prompt(body)),
                "completion_tokens": sum(map(_count_completion_tokens, replies)),
            }
        with self._lock:
            self.usage += Usage(**{key: usage.get(key, 0) for key in ("prompt_tokens", "completion_tokens")})
        if body.get("stream"):
            includes_usage = body.get("stream_options", {}).get("include_usage")
            events = self._generate_events(
                choices, {"usage": usage} if usage and includes_usage else {}, fields
            )
            return Raw(200, b"".join(events), {"content-type": "text/event-stream"})
        document = {"object": "chat.completion", "model": body["model"], "choices": choices, **fields}
        return Raw(200, {**document, "usage": usage} if usage else document)

    def _generate_events(self, choices, usage, fields):
        """Yield the events of the choices in turn, as a server that decodes them in one batch does."""
        for parts in itertools.zip_longest(*map(_split_choice, choices)):
            for part in filter(None, parts):
                has_usage = self.usage_in == "every" or (
                    "finish_reason" in part and self.usage_in == "finish"
                )
                yield event({"choices": [part], **fields, **(usage if has_usage else {})})
        if usage and self.usage_in == "separate":
            yield event({"choices": [], **usage})
        yield DONE


def _build_choice(body, reply, index):
    message = {"role": "assistant", "content": reply.text, **reply.message}
    choice = {"index": index, "message": message, "finish_reason": reply.finish}
    if reply.labels and body.get("logprobs"):
        top_logprobs = [{"token": token, "logprob": math.log(p)} for token, p in reply.labels.items()]
        choice["logprobs"] = {
            "content": [{**max(top_logprobs, key=lambda t: t["logprob"]), "top_logprobs": top_logprobs}]
        }
    elif reply.logprob is not None and body.get("logprobs"):
        words = _split_words(reply.text)
        choice["logprobs"] = {"content": [{"token": word, "logprob": reply.logprob} for word in words]}
    return choice


def _count_completion_tokens(reply):
    arguments = "".join(call["function"]["arguments"] for call in reply.message.get("tool_calls", ()))
    return count_tokens((reply.text or "") + arguments)


def _split_choice(choice):
    """Yield the choice's part of each chunk. Thinking precedes the content, and text comes word by word."""
    index = choice["index"]
    for name, value in sorted(choice["message"].items(), key=lambda item: item[0] == "content"):
        pieces = _split_words(value) if isinstance(value, str) else [value]
        for piece in _split_tool_calls(value) if name == "tool_calls" else pieces:
            yield {"index": index, "delta": {name: piece}}
    yield {
        "index": index,
        "delta": {},
        "finish_reason": choice["finish_reason"],
        "logprobs": choice.get("logprobs"),
    }


def _split_words(text):
    return re.findall(r"\s*\S+|\s+", text) or [text]


def _split_tool_calls(calls):
    """Yield OpenAI's deltas: each call's ID and name, and then its arguments one word at a time."""
    for index, call in enumerate(calls):
        yield [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]
        for piece in _split_words(call["function"]["arguments"]):
            yield [{"index": index, "function": {"arguments": piece}}]


def _embed_text(text):
    """Return a hashed bag-of-words vector, so that texts with common words are similar."""
    vector = [0.01] * 64
    for word in text.lower().split():
        vector[zlib.crc32(word.encode()) % 64] += 1
    return vector


class _Listener(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, script):
        super().__init__(("127.0.0.1", script.port), _Handler)
        self.script = script
        if script.ssl_context:
            self.socket = script.ssl_context.wrap_socket(self.socket, server_side=True)
        self.connections = set()

    def server_close(self):
        super().server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        with suppress(ConnectionError):
            super().handle()
        self.server.connections.discard(self.connection)

    def do_POST(self):
        length = int(self.headers.get("content-length", 0))
        if len(content := self.rfile.read(length)) < length:
            raise ConnectionAbortedError
        script = self.server.script
        headers = {name.lower(): value for name, value in self.headers.items()}
        response = script.respond(self.path.partition("?")[0], headers, json.loads(content or "{}"))
        if response is TRICKLE:
            self._write_headers(200, {"content-length": 10**6})
            while not script.stopping.wait(0.02):
                self.wfile.write(b" ")
        if isinstance(response, Events):
            return self._write_stream(response)
        if not isinstance(response, Raw):
            raise ConnectionAbortedError
        body = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
        self._write_headers(response.status, {"content-length": len(body), **response.headers})
        self.wfile.write(body)
        return None

    do_CONNECT = do_GET = do_POST

    def _write_stream(self, events):
        self._write_headers(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        with selectors.DefaultSelector() as disconnect_selector:
            disconnect_selector.register(self.connection, selectors.EVENT_READ)
            for piece in events.pieces:
                if disconnect_selector.select(events.pause):
                    raise ConnectionAbortedError
                if piece:
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        if events.dropped:
            raise ConnectionAbortedError
        self.wfile.write(b"0\r\n\r\n")

    def _write_headers(self, status, headers):
        self.send_response(status)
        for name, value in {"content-type": "application/json", **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass
