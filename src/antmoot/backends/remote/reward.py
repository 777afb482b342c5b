"""The implementation of the `Model` port for a reward model that vLLM or SGLang serves."""

import asyncio
import json
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, FiniteFloat, RootModel

from antmoot.backends.remote.billing import is_outcome_unknown
from antmoot.backends.remote.client import RequestProgress, read_document
from antmoot.backends.remote.endpoint import Endpoint
from antmoot.backends.remote.replicas import Replicas
from antmoot.backends.remote.schema import WireUsage
from antmoot.backends.remote.tokens import estimate_max_tokens, estimate_tokens
from antmoot.core.errors import CallCancelled, FatalError, InputError, ModelError
from antmoot.core.ports import Capacity, Reply, Request
from antmoot.core.usage import Price, Usage
from antmoot.core.verifier import REWARD_IDENTITY_PREFIX

RewardApi = Literal["vllm", "sglang"]

DEFAULT_TIMEOUT = 120.0
MAX_JSON_VALUES = 200_000
CHATML_TEMPLATE = "<|im_start|>{role}\n{content}<|im_end|>\n"
LLAMA_TEMPLATE = "<|start_header_id|>{role}<|end_header_id|>\n\n{content}<|eot_id|>"

Logits = Annotated[list[FiniteFloat], Field(fail_fast=True)]


class _VllmOutput(BaseModel, defer_build=True):
    probs: Logits = []
    """The logits from `/classify`."""
    data: Annotated[list[Logits], Field(fail_fast=True)] = []
    """The logits of each step, from `/pooling`."""


class _VllmResponse(BaseModel, defer_build=True):
    data: tuple[_VllmOutput]
    usage: WireUsage | None = None


class _SglangOutput(BaseModel, defer_build=True):
    embedding: Logits
    meta_info: WireUsage | None = None


class RewardModel:
    """Scores a conversation that ends in a solution. `Reply.text` is a JSON list of probabilities.

    Args:
        endpoint: The server, or its replicas.
        model: The model's name at the server.
        api: The server's kind.
        step_separator: The token at which a process reward model scores each step: one per non-blank line.
            If None, the solution gets one score.
        message_template: The chat format of one message, with `{role}` and `{content}`, for SGLang, whose
            route applies none. The default is Llama 3's if `model` contains "llama", and otherwise ChatML.

    Raises:
        InputError: `step_separator` or `message_template` does not apply to `api`.
    """

    prefills = False

    def __init__(
        self,
        endpoint: Endpoint | Sequence[Endpoint],
        model: str,
        api: RewardApi,
        *,
        name: str | None = None,
        price: Price | None = None,
        concurrency: int | None = None,
        timeout: float | None = None,
        step_separator: str | None = None,
        message_template: str | None = None,
    ) -> None:
        self.name, self.price = name or model, price
        if step_separator and api == "sglang":
            raise InputError(f'{self.name}: step_separator needs reward = "vllm": SGLang scores no steps')
        if message_template and api == "vllm":
            raise InputError(f"{self.name}: message_template does not apply: vLLM applies the chat template")
        self._served_name, self._api, self._timeout = model, api, timeout or DEFAULT_TIMEOUT
        self._step_separator = step_separator
        default_template = LLAMA_TEMPLATE if "llama" in model.lower() else CHATML_TEMPLATE
        self._message_template = message_template or default_template
        # The routes are at the server's root, beside `/v1`.
        root = _get_root(endpoint) if isinstance(endpoint, Endpoint) else list(map(_get_root, endpoint))
        self._replicas = Replicas(root, concurrency)
        settings = json.dumps([api, step_separator, message_template])
        self.identity = (
            f"{REWARD_IDENTITY_PREFIX}{self._replicas.describe_model(self.name, model)} {settings}"
        )

    @property
    def capacity(self) -> Capacity:
        return self._replicas.capacity

    def quote(self, request: Request) -> Usage:
        texts = [message["content"] for message in self._build_messages(request)]
        return Usage(calls=1, prompt_tokens=estimate_max_tokens(texts))

    async def complete(self, request: Request) -> Reply:
        messages, progress = self._build_messages(request), RequestProgress()
        max_usage = self.quote(request).model_copy(update={"estimated": True}).with_cost(self.price)
        try:
            rows, reported = await self._fetch_logits(messages, request.affinity_key, progress)
        except asyncio.CancelledError:
            if progress.sent_at is not None:
                raise CallCancelled(max_usage) from None
            raise
        except ModelError as error:
            if progress.sent_at is not None:
                error.usage = (
                    max_usage if is_outcome_unknown(progress) else Usage(calls=1).with_cost(self.price)
                )
            raise
        reported_tokens = reported and reported.prompt_tokens
        prompt_tokens = reported_tokens or estimate_tokens([message["content"] for message in messages])
        usage = Usage(calls=1, prompt_tokens=prompt_tokens, estimated=not reported_tokens).with_cost(
            self.price
        )
        expected_count = messages[-1]["content"].count(self._step_separator) if self._step_separator else 1
        if len(rows) != expected_count:
            message = f"{self.name} returned {len(rows)} scores for {expected_count} steps"
            raise ModelError(f"{message}: check step_separator", usage=usage)
        if sizes := {len(row) for row in rows} - {1, 2}:
            message = f"{self.name} is not a reward model: expected 1 or 2 logits, got {sizes.pop()}"
            raise FatalError(message, usage=usage)
        probabilities = [_compute_probability(row) for row in rows]
        return Reply(json.dumps(probabilities), usage, warnings=tuple(self._replicas.warnings))

    async def close(self) -> None:
        await self._replicas.aclose()

    def _build_messages(self, request: Request) -> list[dict[str, str]]:
        if not request.messages or request.messages[-1].role != "assistant":
            raise InputError(f"{self.name} is a reward model, which cannot answer: pass it as --verifier")
        messages = [{"role": message.role, "content": message.content} for message in request.messages]
        if separator := self._step_separator:
            for message in messages:  # A separator in the text itself would be scored as a step.
                message["content"] = message["content"].replace(separator, " ")
            steps = [line.strip() for line in request.messages[-1].content.split("\n") if line.strip()] or [
                ""
            ]
            messages[-1]["content"] = "".join(step.replace(separator, " ") + separator for step in steps)
        return messages

    async def _fetch_logits(
        self, messages: list[dict[str, str]], affinity_key: int, progress: RequestProgress
    ) -> tuple[list[list[float]], WireUsage | None]:
        """Return one row of logits for each score, and the reported usage."""
        path, body = "/classify", dict[str, Any](model=self._served_name)
        if self._api == "sglang":
            body["text"] = ["".join(map(self._format_message, messages))]
        else:
            body |= {"messages": messages, "use_activation": False, "add_generation_prompt": False}
            if self._step_separator:
                path, body["task"] = "/pooling", "token_classify"
        async with (
            self._replicas.acquire_connection(affinity_key) as connection,
            connection.open_response(
                path, body, timeout_seconds=self._timeout, progress=progress
            ) as response,
        ):
            if self._api == "sglang":
                (output,) = (
                    await read_document(response, RootModel[tuple[_SglangOutput]], MAX_JSON_VALUES)
                ).root
                return [output.embedding], output.meta_info
            document = await read_document(response, _VllmResponse, MAX_JSON_VALUES)
            return document.data[0].data if self._step_separator else [document.data[0].probs], document.usage

    def _format_message(self, message: dict[str, str]) -> str:
        return self._message_template.replace("{role}", message["role"]).replace(
            "{content}", message["content"]
        )


def _get_root(endpoint: Endpoint) -> Endpoint:
    return replace(endpoint, url=endpoint.url.removesuffix("/v1"))


def _compute_probability(logits: Sequence[float]) -> float:
    """Return the sigmoid of one logit, or the softmax probability of the second of two."""
    logit = logits[0] if len(logits) == 1 else logits[1] - logits[0]
    return math.exp(min(logit, 0)) / (1 + math.exp(-abs(logit)))
