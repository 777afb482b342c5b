"""A model whose replies come from a function, and an embedder that needs no weights."""

import asyncio
import inspect
import math
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from antmoot import Engine, Reply, Request, Usage
from antmoot.core.errors import CallCancelled
from antmoot.core.text import truncate_at_stop
from antmoot.core.usage import Price

DIMENSIONS = 256


def count_tokens(text):
    return math.ceil(len(text) / 4)


def get_last_prompt(request):
    """Return the last message, which holds the task."""
    return request.messages[-1].content


@dataclass
class ScriptedModel:
    """Replies with `script(request)`: text, a dict of label probabilities, or a whole `Reply`.

    The script may be async, and may raise. Text obeys the request's stop strings and reserved tokens.
    """

    script: Callable
    name: str = "scripted"
    prefills: bool = False
    price: Price | None = None
    latency: Callable[[Request], float] = lambda _: 0
    """Seconds before the reply."""
    requests: list[Request] = field(default_factory=list)
    in_flight: int = 0
    max_in_flight: int = 0

    @property
    def identity(self):
        return self.name

    def quote(self, request):
        text = "".join(message.content for message in request.messages) + request.prefill
        return Usage(calls=1, prompt_tokens=count_tokens(text), completion_tokens=request.max_tokens)

    async def complete(self, request):
        self.requests.append(request)
        self.in_flight += 1
        self.max_in_flight = max(self.max_in_flight, self.in_flight)
        try:
            await asyncio.sleep(self.latency(request))
            response = self.script(request)
            response = await response if inspect.isawaitable(response) else response
        except asyncio.CancelledError:
            raise CallCancelled(self._compute_usage(request, "")) from None
        finally:
            self.in_flight -= 1
        if isinstance(response, dict):
            return replace(self._build_reply(request, max(response, key=response.get)), labels=response)
        return response if isinstance(response, Reply) else self._build_reply(request, response)

    async def close(self):
        pass

    def _build_reply(self, request, text):
        text, _ = truncate_at_stop(text, request.stop)
        max_length = 4 * (request.reserved_tokens or request.max_tokens)
        return Reply(
            text[:max_length],
            self._compute_usage(request, text[:max_length]),
            "length" if len(text) > max_length else "stop",
        )

    def _compute_usage(self, request, text):
        return (
            self.quote(request)
            .model_copy(update={"completion_tokens": count_tokens(text)})
            .with_cost(self.price)
        )


class HashingEmbedder:
    """A bag of words: similarity grows with the words that texts share."""

    async def embed(self, texts):
        vectors = np.zeros((len(texts), DIMENSIONS), dtype=np.float32)
        for vector, text in zip(vectors, texts, strict=True):
            for word in re.findall(r"\w+", text.lower()) or [""]:
                vector[zlib.crc32(word.encode()) % DIMENSIONS] += 1
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


async def solve_with(models, question, strategy, **options):
    """Answer one question. `models` is a script, a model or a list of models."""
    models = ScriptedModel(models) if callable(models) else models
    async with Engine(models, embedder=HashingEmbedder()) as engine:
        return await engine.solve(question, strategy, **options)


def get_purposes(result):
    return [call.purpose for call in result.trace.calls]


def get_reviewed_text(request):
    """Return the reasoning that a request asks the model to judge."""
    return get_last_prompt(request).partition("Proposed solution:\n")[2].rpartition("\n\n")[0]


def reply_in_sequence(*replies):
    """Return a script that returns or raises these replies in request order. The last repeats."""
    remaining = iter(replies)

    def script(_):
        if isinstance(reply := next(remaining, replies[-1]), Exception):
            raise reply
        return reply

    return script
