"""The Chat Completions and native APIs, through OpenAI's SDK and LangChain."""

import itertools
import threading

import openai
import pytest
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from antmoot.core.errors import ContextOverflowError
from antmoot.server import response as response_module
from antmoot.strategies import DEFAULT_STRATEGY, STRATEGY_NAMES
from tests.support.scripted import ScriptedModel, reply_in_sequence
from tests.support.server import Completion, Server, error_response, get_prompt
from tests.support.serving import SUM, TIMEOUT_SECONDS, WORKED, make_user_messages, parse_events, start_server

POEM = "Write a poem about ants."


class Product(BaseModel):
    value: int


def reply_with_json_on_request(body):
    return '{"value": 42}' if "response_format" in body else WORKED


def test_models_route_lists_strategies_without_calls(server):
    names = [model.id for model in server.client.models.list()]
    assert names[0] == DEFAULT_STRATEGY and set(names) == {*STRATEGY_NAMES, "plain"}
    assert server.client.models.retrieve("sc").id == "sc"
    assert not server.backend.requests


@pytest.mark.parametrize("name", STRATEGY_NAMES)
def test_chat_reports_total_usage_for_every_strategy(server, name):
    before = server.backend.usage
    reply = server.chat(name)
    assert reply.choices[0].message.content.endswith("Answer: 42")
    assert (reply.model, reply.antmoot["answer"], reply.antmoot["calibrated"]) == (name, "42", False)
    assert reply.antmoot["usage"]["calls"] == len(server.backend.requests)
    assert reply.usage.total_tokens == server.backend.usage.tokens - before.tokens


def test_chat_maps_backend_name_to_default_strategy(server):
    assert server.chat("mock").model == DEFAULT_STRATEGY


def test_stream_has_role_progress_content_and_usage(server):
    extra = {"antmoot": {"options": {"samples": 3}, "progress": True}}
    with server.client.chat.completions.stream(
        model="sc", messages=make_user_messages(SUM), stream_options={"include_usage": True}, extra_body=extra
    ) as stream:
        reply = stream.get_final_completion()
    message = reply.choices[0].message
    assert (message.role, message.content, reply.choices[0].finish_reason) == ("assistant", WORKED, "stop")
    assert message.reasoning_content.count("solve") == 3
    assert reply.usage == server.chat("sc", extra_body=extra).usage


def test_stream_opens_immediately_and_sends_keep_alives(server, monkeypatch):
    monkeypatch.setattr(response_module, "KEEP_ALIVE_SECONDS", 0.01)
    release = threading.Event()
    server.backend.reply = lambda _: release.wait(TIMEOUT_SECONDS) and WORKED
    deltas = (chunk.choices[0].delta.to_dict() for chunk in server.chat(stream=True))
    assert list(itertools.islice(deltas, 3)) == [{"role": "assistant", "content": ""}, {}, {}]
    release.set()
    assert "".join(delta.get("content", "") for delta in deltas) == WORKED


async def test_chat_works_with_langchain(server):
    server.backend.reply = reply_with_json_on_request
    model = ChatOpenAI(model="sc", base_url=f"{server.url}/v1", api_key="none", stream_usage=True)
    complete_reply = model.invoke(SUM)
    first, *later_chunks = [chunk async for chunk in model.astream(SUM)]
    streamed = sum(later_chunks, first)
    assert complete_reply.content == streamed.content == WORKED
    assert complete_reply.usage_metadata == streamed.usage_metadata
    assert model.with_structured_output(Product).invoke(SUM) == Product(value=42)


@pytest.mark.parametrize("text", [SUM, POEM])
def test_chat_sends_history_to_model(server, text):
    parts = [{"type": "text", "text": "Quickly."}, {"type": "text", "text": text, "cache_control": {}}]
    messages = [
        {"role": "system", "content": "Be terse."},
        {"role": "developer", "content": [{"type": "text", "text": "Use British spelling."}]},
        *make_user_messages("My name is Ada."),
        {"role": "assistant", "content": "Hello, Ada."},
        *make_user_messages(parts),
    ]
    server.chat(messages=messages)
    system, *history = server.backend.requests[0]["messages"]
    assert system["role"] == "system" and system["content"].startswith("Be terse.\n\nUse British spelling.")
    assert history == [*messages[2:4], *make_user_messages(f"Quickly.\n{text}")]


@pytest.mark.parametrize("text", ["hello", POEM])
def test_auto_answers_open_chat_with_one_call(server, text):
    server.backend.reply = "Six legs,\n\nand never a rest."
    assert server.chat("auto", text).choices[0].message.content == server.backend.reply
    assert [body["messages"] for body in server.backend.requests] == [make_user_messages(text)]


def test_search_ignores_client_sampling_parameters(server):
    reply = server.chat(
        "sc", temperature=0, seed=1234, max_tokens=256, stop=["Question:"], extra_body={"x": 1}
    )
    request_bodies = server.backend.requests
    assert len({body["seed"] for body in request_bodies}) == 8
    assert all(
        body["temperature"] > 0 and body["max_tokens"] > 256 and "stop" not in body for body in request_bodies
    )
    assert reply.antmoot["ignored"] == ["temperature", "x"]


def test_seed_is_random_unless_set_or_greedy(server):
    def collect_seeds(**fields):
        return {server.chat(**fields).antmoot["seed"] for _ in range(3)}

    assert (len(collect_seeds()), len(collect_seeds(temperature=0)), collect_seeds(seed=5)) == (3, 1, {5})


@pytest.mark.parametrize(
    ("fields", "content", "finish"),
    [
        ({"max_tokens": 10}, WORKED, "stop"),
        ({"max_tokens": 9}, "42", "stop"),
        ({"max_completion_tokens": 1}, "42", "stop"),
        ({"stop": "\n"}, "42", "stop"),
        ({"stop": ["Answer:", ""]}, "Six sevens are 6 * 7 = 42.\n", "stop"),
    ],
)
def test_max_tokens_and_stop_apply_to_final_content(server, fields, content, finish):
    choice = server.chat(**fields).choices[0]
    assert (choice.message.content, choice.finish_reason) == (content, finish)
    assert content != "42" or choice.message.reasoning_content == WORKED


@pytest.mark.parametrize(("max_tokens", "length", "finish"), [(5, 20, "length"), (5000, 9999, "stop")])
def test_max_tokens_limits_open_ended_reply(server, max_tokens, length, finish):
    server.backend.reply = "Ants " * 2000
    choice = server.chat(text=POEM, max_tokens=max_tokens).choices[0]
    assert (choice.message.content, choice.finish_reason) == (server.backend.reply[:length].strip(), finish)


@pytest.mark.parametrize("name", ["sc", "auto"])
def test_response_format_is_voted_on_by_samples_that_see_the_schema(server, name):
    server.backend.reply = reply_in_sequence('{"value": 41}', '{"value": 42}')
    reply = server.client.chat.completions.parse(
        model=name, messages=make_user_messages(POEM), response_format=Product
    )
    assert reply.choices[0].message.parsed == Product(value=42)
    assert 2 < len(server.backend.requests) <= 8
    assert all(
        "response_format" in body and '"value"' in get_prompt(body) for body in server.backend.requests
    )
    assert 0.5 <= reply.antmoot["field_confidence"]["/value"] < 1
    assert [vote["answer"] for vote in reply.antmoot["votes"]] == ['{"value": 42}', '{"value": 41}']


def test_response_format_falls_back_to_prompting():
    fenced_reply = '```json\n{"value": 42}\n```'
    with (
        Server(
            lambda body: (
                error_response(400, "response_format is not supported")
                if "response_format" in body
                else fenced_reply
            )
        ) as backend,
        start_server(backend) as server,
    ):
        reply = server.chat("sc", response_format={"type": "json_object"})
    assert reply.choices[0].message.content == '{"value": 42}'


def test_response_format_is_repaired_once_if_no_sample_is_valid():
    model = ScriptedModel(reply_in_sequence('{"value": "x"}', '{"value": 42}', "{}"))
    with start_server(model) as server:
        request_fields = {"model": "cot", "messages": make_user_messages(SUM), "response_format": Product}
        assert server.client.chat.completions.parse(**request_fields).choices[0].message.parsed.value == 42
        with pytest.raises(openai.InternalServerError, match="valid under the schema"):
            server.client.chat.completions.parse(**request_fields)
    assert len(model.requests) == 4


def test_response_format_constrains_plain_embedded_call():
    model = ScriptedModel(lambda _: '{"value": 42}')
    with start_server(model) as server:
        reply = server.client.chat.completions.parse(
            model="plain", messages=make_user_messages(SUM), response_format=Product
        )
    assert reply.choices[0].message.parsed == Product(value=42)
    assert [request.json_schema["required"] for request in model.requests] == [["value"]]


def test_response_format_reports_truncation(server):
    server.backend.reply = '{"value": 4200000000}'
    choice = server.chat("sc", response_format={"type": "json_object"}, max_tokens=2).choices[0]
    assert (choice.message.content, choice.finish_reason) == ('{"value"', "length")


def test_chat_reports_unit_and_votes(server):
    server.backend.reply = reply_in_sequence("Answer: 5 g", "Answer: 5 mg")
    metadata = server.chat("sc", "How much is half of 10 mg?").antmoot
    assert (metadata["answer"], metadata["unit"]) == ("5", "mg")
    assert metadata["votes"] == [{"answer": "5 mg", "share": 7 / 8}, {"answer": "5 g", "share": 1 / 8}]


@pytest.mark.parametrize(
    ("fields", "expected_effort"),
    [
        ({"reasoning_effort": "xhigh"}, "high"),
        ({"reasoning": {"effort": "low"}}, "low"),
        ({"thinking": {"type": "disabled"}}, "none"),
        ({"chat_template_kwargs": {"enable_thinking": False}}, "none"),
    ],
)
def test_reasoning_effort_reaches_every_sample(fields, expected_effort):
    model = ScriptedModel(lambda _: WORKED)
    with start_server(model) as server:
        assert server.post(model="sc", **fields).json()["antmoot"]["ignored"] == []
    assert {request.reasoning_effort for request in model.requests} == {expected_effort}


@pytest.mark.parametrize(("name", "text"), [("sc", SUM), ("auto", POEM), ("plain", SUM)])
def test_storage_fields_reach_every_upstream_call(server, name, text):
    fields = {"store": False, "service_tier": "flex", "prompt_cache_key": "a"}
    server.chat(name, text, **fields)
    assert server.backend.requests and all(fields.items() <= body.items() for body in server.backend.requests)
    server.chat(name, text)
    assert "store" not in server.backend.requests[-1]


def test_chat_reports_finish_reason_without_answer(server):
    server.backend.reply = Completion("First we", "length")
    reply = server.chat()
    assert (reply.choices[0].finish_reason, reply.antmoot["answer"]) == ("length", None)
    server.backend.reply = Completion(None, message={"refusal": "No."})
    assert server.chat().choices[0].finish_reason == "content_filter"


@pytest.mark.parametrize("reply_text", [WORKED, "Perhaps 42, perhaps 43, I cannot tell"])
def test_chat_withholds_low_confidence_answer(server, reply_text):
    server.backend.reply = reply_text
    reply = server.chat("auto", extra_body={"antmoot": {"options": {"min_confidence": 1, "attempts": 1}}})
    assert reply.choices[0].message.refusal and "42" not in reply.choices[0].message.content


def test_failed_search_is_not_retried_by_sdk():
    with Server(error_response(429, code="insufficient_quota")) as backend, start_server(backend) as server:
        with pytest.raises(openai.InternalServerError, match="quota") as failure:
            server.chat()
        assert (failure.value.status_code, len(backend.requests)) == (502, 1)
        with pytest.raises(openai.APIError, match="quota"):
            list(server.chat(stream=True))


def test_context_overflow_has_openai_error_code():
    with start_server(ScriptedModel(reply_in_sequence(ContextOverflowError("too long")))) as server:
        response = server.post()
    assert (response.status_code, response.json()["error"]["code"]) == (400, "context_length_exceeded")


def test_timeout_returns_504():
    with start_server(ScriptedModel(str, latency=lambda _: TIMEOUT_SECONDS)) as server:
        response = server.post(antmoot={"budget": {"seconds": 0.05}})
    assert (response.status_code, response.headers["x-should-retry"]) == (504, "false")


def test_solve_returns_result_and_streams_trace(server):
    body = {"question": SUM, "strategy": "mot", "seed": 3}
    result = server.http.post("/v1/solve", json=body).json()
    assert (result["answer"], result["strategy"], result["seed"]) == ("42", "mot", 3)
    *steps, (last, streamed) = parse_events(server.http.post("/v1/solve", json={**body, "stream": True}))
    assert (last, streamed["usage"]) == ("result", result["usage"])
    for name in ("call", "note"):
        paths = [data["path"] for event, data in steps if event == name]
        assert paths and sorted(paths) == sorted(entry["path"] for entry in result["trace"][f"{name}s"])


def test_solve_stream_ends_with_error_event(server):
    server.backend.reply = error_response(400, "no")
    name, data = parse_events(server.http.post("/v1/solve", json={"question": SUM, "stream": True}))[-1]
    assert (name, data["error"]["code"]) == ("error", "backend_failed")
