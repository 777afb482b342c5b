"""The Responses API, through OpenAI's SDK."""

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.support.server import Completion, error_response
from tests.support.serving import SUM, WORKED, make_user_messages, parse_events
from tests.support.weather import FORECAST, PARAMETERS, QUESTION, Forecast, reply_as_agent

TOOLS = [{"type": "function", "name": "get_weather", "parameters": PARAMETERS}]


def create_response(server, stream, **fields):
    if not stream:
        return server.client.responses.parse(**fields)
    with server.client.responses.stream(**fields) as events:
        return events.get_final_response()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", ["auto", "plain"])
def test_responses_completes_tool_loop_and_structured_output(server, name, stream):
    server.backend.reply = reply_as_agent
    tools = [{**TOOLS[0], "strict": True}]
    conversation = make_user_messages(QUESTION)
    (call,) = create_response(server, stream, model=name, input=conversation, tools=tools).output
    assert (call.name, call.arguments) == ("get_weather", '{"city": "Oslo"}')
    conversation += [call, {"type": "function_call_output", "call_id": call.call_id, "output": "4 degrees"}]
    assert (
        create_response(server, stream, model=name, input=conversation, tools=tools).output_text == FORECAST
    )
    assert [turn["role"] for turn in server.backend.requests[-1]["messages"]] == ["user", "assistant", "tool"]
    response = create_response(server, stream, model=name, input=QUESTION, text_format=Forecast)
    assert response.output_parsed == Forecast(city="Oslo", degrees=4)


@pytest.mark.parametrize("name", ["sc", "plain"])
@pytest.mark.parametrize("fields", [{}, {"tools": TOOLS}], ids=["text", "tools"])
def test_responses_body_and_events_match_sdk_types(server, name, fields):
    server.backend.reply = reply_as_agent
    body, initial_tokens = {"model": name, "input": QUESTION, **fields}, server.backend.usage.tokens
    response = Response.model_validate(server.http.post("/v1/responses", json=body).json())
    assert response.usage.total_tokens == server.backend.usage.tokens - initial_tokens
    names, events = zip(
        *parse_events(server.http.post("/v1/responses", json=body | {"stream": True})), strict=True
    )
    events = TypeAdapter(list[ResponseStreamEvent]).validate_python(events)
    assert [(event.sequence_number, event.type) for event in events] == list(enumerate(names))
    assert (names[0], names[-1]) == ("response.created", "response.completed")
    assert events[-1].response.usage == response.usage
    deltas = "".join(event.delta for event in events if event.type.endswith(".delta"))
    assert deltas == (response.output_text or response.output[0].arguments)


def test_responses_sends_instructions_and_store_upstream(server):
    response = server.client.responses.create(model="sc", instructions="Be brief.", input=SUM, store=False)
    assert (response.output_text, response.antmoot["answer"], response.antmoot["ignored"]) == (
        WORKED,
        "42",
        [],
    )
    expected_messages = [{"role": "system", "content": "Be brief."}, *make_user_messages(SUM)]
    assert all(
        (body["messages"], body["store"]) == (expected_messages, False) for body in server.backend.requests
    )


def test_responses_reports_truncation(server):
    server.backend.reply = Completion("First we", "length")
    response = server.client.responses.create(model="cot", input=SUM)
    assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")


@pytest.mark.parametrize(
    ("fields", "expected_name"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"tools": [{"type": "web_search"}]}, "web_search"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "item_reference"),
        ({"input": make_user_messages([{"type": "input_image", "image_url": "ant.png"}])}, "image_url"),
        ({"extra_body": {"antmoot": {"options": {"verifier": "scores:score"}}}}, "verifier"),
    ],
)
def test_responses_rejects_unsupported_feature_by_name(server, fields, expected_name):
    with pytest.raises(openai.BadRequestError, match=expected_name):
        server.client.responses.create(**{"model": "sc", "input": SUM, **fields})
    assert not server.backend.requests


def test_responses_stream_raises_backend_failure(server):
    server.backend.reply = error_response(400, "no such thing")
    with pytest.raises(openai.APIError, match="no such thing"):
        list(server.client.responses.create(model="cot", input=SUM, stream=True))
