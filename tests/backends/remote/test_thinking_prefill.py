"""Opening the thinking block on a server, and the warning for a model that still does not think."""

from dataclasses import replace

import pytest

from tests.support.remote import make_request, open_remote_model, send_request
from tests.support.server import Completion, error_response

FIELD_PREFILL = {"role": "assistant", "content": "", "reasoning_content": "\n"}
TAG_PREFILL = {"role": "assistant", "content": "<think>\n"}


def think_only_after_prefill(body):
    if body["messages"][-1] == FIELD_PREFILL:
        return Completion("Answer: 42", message={"reasoning_content": "6 x 7."})
    return "6 x 7.\n</think>\nAnswer: 42" if body["messages"][-1] == TAG_PREFILL else "Answer: 42"


@pytest.mark.parametrize(
    ("prefix", "served_name"),
    [("llamacpp", "default"), ("llamacpp", "SmolLM3-3B"), ("vllm", "SmolLM3-3B"), ("sglang", "SmolLM3-3B")],
)
@pytest.mark.parametrize("is_configured", [False, True])
async def test_effort_opens_thinking_block(prefix, served_name, is_configured):
    effort = {"reasoning_effort": "low"}
    async with open_remote_model(
        think_only_after_prefill, prefix=prefix, model=served_name, **(effort if is_configured else {})
    ) as (server, model):
        reply = await model.complete(make_request(**({} if is_configured else effort)))
    assert (reply.thinking, reply.text, reply.warnings) == ("6 x 7.", "Answer: 42", ())
    assert server.requests[0]["continue_final_message"] is True


@pytest.mark.parametrize(
    ("served_name", "effort"), [("SmolLM3-3B", None), ("SmolLM3-3B", "none"), ("gpt-oss-20b", "none")]
)
async def test_block_is_not_opened_without_an_effort(served_name, effort):
    async with open_remote_model(prefix="llamacpp", model=served_name) as (server, model):
        await model.complete(make_request(reasoning_effort=effort))
    assert [message["role"] for message in server.requests[0]["messages"]] == ["user"]


@pytest.mark.parametrize(("finish", "expected_text"), [("stop", "Answer: 42"), ("length", "")])
async def test_unclosed_block_is_the_reply_unless_truncated(finish, expected_text):
    completion = Completion("", finish, message={"reasoning_content": "Answer: 42"})
    async with open_remote_model(lambda _: completion, prefix="llamacpp") as (_, model):
        reply = await model.complete(make_request(reasoning_effort="low"))
    assert (reply.text, reply.finish) == (expected_text, finish)


@pytest.mark.parametrize(
    ("prefix", "served_name", "settings", "has_warning"),
    [
        ("ollama", "smollm3", {}, True),
        ("vllm", "custom", {}, True),
        ("llamacpp", "default", {"prefill": False}, True),
        ("anthropic", "claude-sonnet-5", {}, False),
    ],
)
async def test_skipped_thinking_is_reported_for_open_weights(prefix, served_name, settings, has_warning):
    async with open_remote_model(think_only_after_prefill, prefix=prefix, model=served_name, **settings) as (
        _,
        model,
    ):
        reply = await model.complete(make_request(reasoning_effort="low"))
    assert any("sent no thinking" in warning for warning in reply.warnings) is has_warning


@pytest.mark.parametrize("status", [400, 500])
async def test_rejected_thinking_prefill_costs_one_call_and_keeps_reply_prefill(status):
    def reject_thinking_prefill(body):
        if body["messages"][-1] == FIELD_PREFILL:
            return error_response(status, "Assistant response prefill is incompatible with enable_thinking.")
        return "<think>6 x 7.</think>Answer: 42"

    async with open_remote_model(reject_thinking_prefill, prefix="llamacpp") as (server, model):
        replies = [await send_request(model, make_request(reasoning_effort="low")) for _ in range(2)]
        assert model.prefills
    assert ([reply.thinking for reply in replies], len(server.requests)) == (["6 x 7."] * 2, 3)


@pytest.mark.parametrize(
    ("fingerprint", "expected_thinking", "request_count"),
    [("b9222-9a532ae", "6 x 7.", 3), ("vllm-0.32.0-1a2b", "6 x 7.", 3), ("fp_other", "", 2)],
)
async def test_server_without_prefix_is_identified_once(fingerprint, expected_thinking, request_count):
    def reply(body):
        completion = think_only_after_prefill(body)
        if isinstance(completion, str):
            completion = Completion(completion)
        return replace(completion, fields={"system_fingerprint": fingerprint})

    async with open_remote_model(reply, model="SmolLM3-3B") as (server, model):
        replies = [await send_request(model, make_request(reasoning_effort="low")) for _ in range(2)]
    assert [reply.thinking for reply in replies] == [expected_thinking] * 2
    assert len(server.requests) == request_count


async def test_truncated_thinking_without_tags_is_not_the_reply():
    completion = Completion("6 x 7 might be 41", "length")
    async with open_remote_model(lambda _: completion, prefix="vllm", model="SmolLM3-3B") as (_, model):
        reply = await model.complete(make_request(reasoning_effort="low"))
    assert (reply.thinking, reply.text, reply.finish) == ("6 x 7 might be 41", "", "length")


async def test_restart_after_thinking_does_not_disable_reply_prefill():
    completion = Completion("Step one.\nAnswer: 42", message={"reasoning_content": "6 x 7."})
    async with open_remote_model(lambda _: completion, prefix="llamacpp") as (_, model):
        reply = await model.complete(make_request(reasoning_effort="low", prefill="Step one.\nStep two.\n"))
        assert model.prefills
    assert reply.text.endswith("Answer: 42")
