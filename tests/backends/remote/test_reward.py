"""Reward models, against a server that follows vLLM's and SGLang's pooling routes."""

import json

import pytest

from antmoot import SC, Engine, InputError, ModelError
from antmoot.backends.factory import ModelSettings
from antmoot.config import Config
from antmoot.core.ports import Request
from antmoot.core.question import Message
from antmoot.core.usage import Usage
from tests.support.remote import make_request, open_configured_model, send_request
from tests.support.scripted import HashingEmbedder, reply_in_sequence
from tests.support.server import Raw, Server, error_response, get_prompt

SEPARATOR = "<extra_0>"
REQUEST = Request((Message("user", "6 * 7?"), Message("assistant", f"Bad{SEPARATOR}\n\nAnswer: 42")))


class RewardServer(Server):
    """Returns `get_logits` of the input, or of each step. vLLM applies a softmax unless told not to."""

    def __init__(self, get_logits):
        super().__init__()
        self.get_logits = get_logits

    def respond(self, path, headers, body):
        self.requests.append(body)
        if path == "/classify" and "text" in body:
            meta_info = {"id": "1", "prompt_tokens": 30, "finish_reason": {"type": "length"}}
            return Raw(
                200, [{"embedding": self.get_logits(text), "meta_info": meta_info} for text in body["text"]]
            )
        text, usage = get_prompt(body), {"prompt_tokens": 30, "total_tokens": 30, "completion_tokens": 0}
        if path == "/classify":
            logits = self.get_logits(text) if body.get("use_activation") is False else [1.0]
            output = {"index": 0, "label": "LABEL_0", "probs": logits, "num_classes": len(logits)}
        elif path == "/pooling" and body["task"] == "token_classify":
            output = {
                "index": 0,
                "object": "pooling",
                "data": list(map(self.get_logits, text.split(SEPARATOR)[:-1])),
            }
        else:
            return error_response(404, "Not Found")
        return Raw(200, {"object": "list", "data": [output], "usage": usage})


async def score_request(server, request=REQUEST, **settings):
    async with open_configured_model(server, "rm", **settings) as model:
        return await send_request(model, request)


@pytest.mark.parametrize("api", ["vllm", "sglang"])
@pytest.mark.parametrize(
    ("logits", "probability"), [([2], 0.8808), ([1, -1], 0.1192), ([-9000], 0), ([9000], 1)]
)
async def test_outcome_logits_become_probability(api, logits, probability):
    with RewardServer(lambda _: logits) as server:
        reply = await score_request(server, reward=api, input_price=1, output_price=1)
    assert json.loads(reply.text) == [pytest.approx(probability, abs=1e-4)]
    assert reply.usage == Usage(calls=1, prompt_tokens=30, cost=30e-6)


async def test_process_model_scores_each_line():
    with RewardServer(lambda step: [50, 0] if "Bad" in step else [0, 50]) as server:
        reply = await score_request(server, reward="vllm", step_separator=SEPARATOR)
    assert json.loads(reply.text) == pytest.approx([0, 1])


async def test_sglang_receives_formatted_conversation():
    with RewardServer(lambda _: [0]) as server:
        await score_request(server, reward="sglang", message_template="[{role}]{content}")
    assert server.requests[0]["text"] == [f"[user]6 * 7?[assistant]{REQUEST.messages[1].content}"]


@pytest.mark.parametrize(
    ("logits", "settings", "message"),
    [
        ([0, 0, 0], {}, "expected 1 or 2 logits, got 3"),
        ([0], {"step_separator": "ки"}, "1 scores for 2 steps"),
    ],
)
async def test_unexpected_shape_is_an_error(logits, settings, message):
    with RewardServer(lambda _: logits) as server, pytest.raises(ModelError, match=message):
        await score_request(server, reward="vllm", **settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"reward": "vllm"}, "cannot answer"),
        ({"reward": "sglang", "step_separator": SEPARATOR}, "SGLang scores no steps"),
        ({"reward": "vllm", "prefill": True}, "prefill does not apply"),
        ({"step_separator": SEPARATOR}, "does not set reward"),
    ],
)
async def test_misuse_is_an_input_error(settings, message):
    with Server() as server, pytest.raises(InputError, match=message):
        await score_request(server, make_request(), **settings)


async def test_reward_model_overrules_majority():
    with (
        Server(reply_in_sequence("Answer: 13", "Answer: 42", "Answer: 13")) as server,
        RewardServer(lambda text: [5 if "Answer: 42" in text else -5]) as reward_server,
    ):
        config = Config(models={"rm": ModelSettings(model="rm", base_url=reward_server.url, reward="vllm")})
        async with Engine("mock", base_url=server.url, config=config, embedder=HashingEmbedder()) as engine:
            result = await engine.solve("What is 6 times 7?", SC(samples=3, verifier="rm"))
    assert result.answer == "42"
    assert result.usage.calls == 3 + len(reward_server.requests)
