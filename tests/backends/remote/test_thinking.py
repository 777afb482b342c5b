"""Reasoning effort, recommended sampling, and the restrictions of current hosted models."""

import pytest

from antmoot import SC, Budget, CoT
from antmoot.core.question import Tool
from tests.support.remote import make_request, make_run, open_remote_model, send_request, solve_at
from tests.support.server import Completion, Server, error_response, make_tool_calls

TEMPLATE_OFF = {"chat_template_kwargs": {"enable_thinking": False, "thinking": False}}
TEMPLATE_ON = {"chat_template_kwargs": {"enable_thinking": True, "thinking": True}}
COMMON_FIELDS = {
    "model",
    "messages",
    "max_tokens",
    "max_completion_tokens",
    "stream",
    "stream_options",
    "seed",
    "plugins",
}


@pytest.mark.parametrize(
    ("name", "effort", "expected_fields"),
    [
        ("openai/gpt-6-luna", None, {}),
        ("openai/gpt-6-luna", "none", {"reasoning_effort": "none", "temperature": 0}),
        ("openai/gpt-6.3-astra", "none", {"reasoning_effort": "low"}),
        ("openai/gpt-5.4", None, {"temperature": 0}),
        ("openai/gpt-5.4", "high", {"reasoning_effort": "high"}),
        ("openai/gpt-4-turbo", "none", {"temperature": 0}),
        ("/gpt-6-luna", "low", {"reasoning_effort": "low"}),
        ("anthropic/claude-sonnet-5", "none", {"thinking": {"type": "disabled"}}),
        ("anthropic/claude-sonnet-5", "low", {"output_config": {"effort": "low"}}),
        ("anthropic/claude-haiku-4-5", "low", {"thinking": {"type": "enabled", "budget_tokens": 1024}}),
        ("deepseek/deepseek-v4-pro", "none", {"thinking": {"type": "disabled"}, "temperature": 0}),
        ("openrouter/anthropic/claude-opus-5.5", "high", {"reasoning": {"effort": "high"}}),
        ("gemini/gemini-3.8-flash", None, {"temperature": 1}),
        ("ollama/qwen3", None, {"temperature": 0.6, "top_p": 0.95}),
        ("ollama/qwen3", "none", {"reasoning_effort": "none", "temperature": 0}),
        ("vllm/Qwen/Qwen3-8B", None, {"temperature": 0.6, "top_p": 0.95, "top_k": 20}),
        ("vllm/Qwen/Qwen3-8B", "none", {**TEMPLATE_OFF, "temperature": 0}),
        ("/mock", "high", {**TEMPLATE_ON, "reasoning_effort": "high", "temperature": 0}),
    ],
)
async def test_effort_and_sampling_use_provider_fields(name, effort, expected_fields):
    prefix, _, served_name = name.partition("/")
    async with open_remote_model(prefix=prefix, model=served_name) as (server, model):
        await model.complete(make_request(reasoning_effort=effort))
    assert {
        key: value for key, value in server.requests[0].items() if key not in COMMON_FIELDS
    } == expected_fields


async def test_thinking_tokens_follow_request_then_config():
    async with open_remote_model(model="qwen3", reasoning_effort="none") as (_, model):
        quotes = [
            model.quote(make_request(max_tokens=10, reasoning_effort=effort)) for effort in (None, "high")
        ]
    assert [quote.completion_tokens for quote in quotes] == [10, 8202]


@pytest.mark.parametrize(
    ("served_name", "settings", "expected"),
    [
        ("gpt-6-luna", {}, True),
        ("gpt-5.4", {}, False),
        ("gpt-6-luna", {"reasoning_effort": "high"}, None),
        ("gpt-6.3-astra", {}, None),
        ("mock", {}, None),
    ],
)
async def test_default_thinking_is_set_only_if_switchable(served_name, settings, expected):
    async with open_remote_model(model=served_name, **settings) as (_, model):
        assert model.capacity.default_thinking is expected


def reply_after_hidden_thinking(body):
    if "temperature" in body:
        return error_response(400, "`temperature` is deprecated for this model.")
    max_tokens = body.get("max_tokens") or body["max_completion_tokens"]
    usage = {"prompt_tokens": 500, "completion_tokens": min(max_tokens, 2100)}
    return (
        Completion("Answer: 42", usage=usage)
        if max_tokens > 2100
        else Completion("So 6", "length", usage=usage)
    )


@pytest.mark.parametrize(
    "name", ["openai/gpt-6-luna", "openai/gpt-5.6-sol", "anthropic/claude-sonnet-5", "/claude-opus-5-6"]
)
@pytest.mark.parametrize(("strategy", "call_count"), [(CoT(), 1), (SC(), 8)])
async def test_current_model_answers_without_extra_calls(name, strategy, call_count):
    prefix, _, served_name = name.partition("/")
    with Server(reply_after_hidden_thinking) as server:
        result = await solve_at(
            server, strategy, budget=Budget(calls=call_count), prefix=prefix, model=served_name
        )
    assert (result.answer, result.warnings) == ("42", [])
    assert [call.text for call in result.trace.calls] == ["Answer: 42"] * call_count


async def test_hidden_thinking_is_detected_from_usage():
    with Server(reply_after_hidden_thinking) as server:
        result = await solve_at(server, CoT())
    assert result.answer == "42"


async def test_each_rejected_field_costs_one_call():
    def reject_fields(body):
        fields = [name for name in ("temperature", "seed") if name in body]
        return error_response(400, "Unsupported value", param=fields[0]) if fields else "Answer: 42"

    with Server(reject_fields) as server:
        result = await solve_at(server, SC(samples=8), prefix="openai")
    assert (result.answer, server.usage.calls) == ("42", 10)


@pytest.mark.parametrize(
    ("served_name", "effort", "message", "sent_efforts", "warning"),
    [
        (
            "gpt-6-sol",
            "none",
            "'reasoning_effort' does not support 'none'",
            ["none", "low"],
            "cannot switch thinking off",
        ),
        (
            "mock",
            "high",
            '"mock" does not support thinking',
            ["high", None],
            "does not support reasoning_effort",
        ),
    ],
)
async def test_rejected_effort_is_replaced_with_warning(served_name, effort, message, sent_efforts, warning):
    def reject_effort(body):
        return error_response(400, message) if body.get("reasoning_effort") == effort else "7"

    async with open_remote_model(reject_effort, prefix="ollama", model=served_name) as (server, model):
        reply = await send_request(model, make_request(reasoning_effort=effort))
    assert [body.get("reasoning_effort") for body in server.requests] == sent_efforts
    assert reply.warnings == (f"{served_name} {warning}",)


@pytest.mark.parametrize(("thinking", "expected_tokens"), [("\n\n", 10), ("Well.", 8202)])
async def test_thinking_despite_none_reserves_tokens(thinking, expected_tokens):
    request = make_request(max_tokens=10, reasoning_effort="none")
    async with open_remote_model(f"<think>{thinking}</think>7", model="qwen3") as (_, model):
        assert (await model.complete(request)).text == "7"
        assert model.quote(request).completion_tokens == expected_tokens


async def test_tools_switch_thinking_off_where_required():
    async with open_remote_model(make_tool_calls(("f", {})), prefix="openai", model="gpt-6-luna") as (
        server,
        model,
    ):
        run = make_run(model, reasoning_effort="high")
        await run.ask(make_request(tools=(Tool("f"),)))
    assert server.requests[0]["reasoning_effort"] == "none"
    assert run.warnings == {"gpt-6-luna cannot think in a request with tools"}
