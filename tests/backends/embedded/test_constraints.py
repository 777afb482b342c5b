"""Constrained decoding, on a pretrained model that would not follow the format by itself."""

import asyncio
import json

import pytest

from antmoot.core.errors import FatalError
from antmoot.core.question import Tool
from tests.backends.embedded.test_model import make_request, open_model
from tests.support.real_model import needs_llama

pytestmark = [needs_llama, pytest.mark.filterwarnings("ignore:llama_token_get_attr")]  # Called by llguidance.

SCHEMA = {
    "type": "object",
    "properties": {"city": {"$ref": "#/$defs/City"}, "is_big": {"type": "boolean"}},
    "required": ["city", "is_big"],
    "additionalProperties": False,
    "$defs": {"City": {"enum": ["Paris", "Rome"]}},
}


async def test_json_schema_constrains_the_reply_also_after_thinking():
    request = make_request("Write a poem about Paris.", json_schema=SCHEMA, stop=(",",))
    async with open_model() as model:
        direct = await model.complete(request)
        model._worker.chat._supports_thinking = True
        thoughtful = await model.complete(
            make_request("Describe Paris.", json_schema=SCHEMA, reasoning_effort="low", reserved_tokens=120)
        )
        broken = await model.complete(make_request("Hi", json_schema={"$ref": "#/missing"}, max_tokens=2))
    assert json.loads(direct.text).keys() == json.loads(thoughtful.text).keys() == {"city", "is_big"}
    assert direct.finish == "stop" and thoughtful.thinking and not direct.warnings
    assert "could not constrain" in broken.warnings[0]


async def test_allowed_texts_probability_matches_the_sampling_frequency():
    texts = ("cat", "dog", "dog house")
    requests = [
        make_request("Name a pet.", allowed_texts=texts, temperature=1, seed=seed) for seed in range(100)
    ]
    async with open_model() as model:
        replies = await asyncio.gather(*map(model.complete, requests))
    assert all(reply.text in texts and list(reply.labels) == [reply.text] for reply in replies)
    for text in {reply.text for reply in replies}:
        probabilities = [reply.labels[text] for reply in replies if reply.text == text]
        assert max(probabilities) == pytest.approx(len(probabilities) / 100, abs=0.15)


async def test_tool_choice_forces_a_valid_call_of_the_named_tool():
    tools = (Tool("get_time"), Tool("describe_city", parameters=SCHEMA))
    async with open_model() as model:
        reply = await model.complete(
            make_request("Hi", tools=tools, tool_choice="describe_city", max_tokens=200)
        )
    assert {call.name for call in reply.tool_calls} == {"describe_city"} and not reply.text
    assert json.loads(reply.tool_calls[0].arguments)["city"] in ("Paris", "Rome")


async def test_required_call_may_pass_a_null_default():
    parameters = {"properties": {"day": {"type": "integer", "default": None}}, "required": ["day"]}
    request = make_request("Hi", tools=(Tool("get_time", parameters=parameters),), tool_choice="required")
    call_text = '<tool_call>\n{"name": "get_time", "arguments": {"day": null}}\n</tool_call>'
    async with open_model() as model:
        constraint = model._worker.grammars.create_constraint(request)
        for token in model._worker.llama.vocabulary.tokenize(call_text):
            constraint.consume_token(token)
        with pytest.raises(FatalError, match="constrained decoding failed"):
            constraint.consume_token(token)
