"""Ordinary chat under `auto`, as a chat application uses it."""

import asyncio
import threading

import openai
import pytest

from antmoot import Auto, Budget
from antmoot.strategies import STRATEGY_NAMES
from tests.support.scripted import ScriptedModel, reply_in_sequence
from tests.support.server import DONE, Completion, Events, Server, delta, error_response
from tests.support.serving import SUM, TIMEOUT_SECONDS, WORKED, make_user_messages, parse_events, start_server

POEM, VERSE = "Write a poem about ants.", "Six legs, and never a rest."


def test_direct_chat_streams_incrementally(server):
    release = threading.Event()

    def generate_events():
        yield delta("Six")
        assert release.wait(TIMEOUT_SECONDS)
        yield from (delta(" legs", "stop"), DONE)

    server.backend.reply = Events(generate_events())
    texts = (chunk.choices[0].delta.content for chunk in server.chat("auto", POEM, stream=True))
    assert [next(texts), next(texts)] == ["", "Six"]
    release.set()
    assert list(texts) == [" legs"]


def test_direct_chat_forwards_client_settings(server):
    server.backend.reply = VERSE
    fields = {"temperature": 1.2, "top_p": 0.9, "presence_penalty": 1, "seed": 4, "n": 2, "max_tokens": 2}
    messages = [
        {"role": "developer", "content": "Rhyme."},
        *make_user_messages([{"type": "text", "text": POEM}]),
    ]
    reply = server.chat("auto", messages=messages, **fields, extra_body={"lora_path": "x"})
    expected_messages = [{"role": "system", "content": "Rhyme."}, *make_user_messages(POEM)]
    assert server.backend.requests == [{"model": "mock", "messages": expected_messages, **fields}]
    choice = reply.choices[0]
    assert (reply.model, choice.message.content, choice.finish_reason) == ("auto", VERSE[:8], "length")
    assert (reply.antmoot["stop"], reply.antmoot["ignored"]) == ("chat", ["lora_path"])


def make_messages(prompt):
    return [{"role": "system", "content": prompt}, *make_user_messages(SUM)]


@pytest.mark.parametrize("name", ["auto", "sc", "cot"])
@pytest.mark.parametrize(
    ("messages", "reply_text"),
    [
        (make_messages("Responde solo en JSON."), '{"producto": 42}'),
        (make_messages("Reply with only the number."), "42"),
        (make_messages("You turn the user's messages into French."), "Combien font 6 fois 7 ?"),
        (make_messages("Answer in full, warm paragraphs."), "What a nice one.\n\nIt comes to 42, my friend."),
        (make_user_messages(f"Here is the query: {SUM} Generate a title of at most 5 words."), "A Product"),
    ],
    ids=range(5),
)
def test_chat_sends_messages_and_returns_winner_unchanged(server, name, messages, reply_text):
    server.backend.reply = reply_text
    assert server.chat(name, messages=messages).choices[0].message.content == reply_text
    assert all(body["messages"] == messages for body in server.backend.requests)


@pytest.mark.parametrize("name", STRATEGY_NAMES)
def test_every_strategy_preserves_system_prompt_and_reply(server, name):
    server.backend.reply = "Combien font 6 fois 7 ?"
    messages = make_messages("You turn the user's messages into French.")
    assert server.chat(name, messages=messages).choices[0].message.content == server.backend.reply
    prompts = [body["messages"] for body in server.backend.requests]
    assert any(prompt[0] == messages[0] for prompt in prompts)
    assert not any("Answer:" in turn["content"] for prompt in prompts for turn in prompt)


def test_chat_votes_under_system_prompt(server):
    server.backend.reply = reply_in_sequence("It is 41.", "It is 42.")
    reply = server.chat("auto", messages=make_messages("Be brief."))
    assert (reply.choices[0].message.content, reply.antmoot["answer"]) == ("It is 42.", "42")


def test_declared_kind_permits_added_instructions(server):
    reply = server.chat("sc", messages=make_messages("Be brief."), extra_body={"antmoot": {"kind": "number"}})
    assert reply.antmoot["answer"] == "42"
    assert "Answer:" in server.backend.requests[0]["messages"][0]["content"]


def test_code_reply_has_no_added_answer_line(server):
    code = "def double(n):\n    return 2 * n"
    server.backend.reply = f"```python\n{code}\n```"
    reply = server.chat("cot", "Write double(n).", extra_body={"antmoot": {"kind": "code"}})
    assert (reply.choices[0].message.content, reply.antmoot["answer"]) == (server.backend.reply, code)


def test_direct_chat_stream_reports_and_counts_usage(server):
    before, initial_metric = server.backend.usage, server.get_metric("antmoot_tokens_total")
    *_, last = server.chat("auto", POEM, stream=True)
    used_tokens = server.backend.usage.tokens - before.tokens
    assert (last.choices[0].finish_reason, last.usage.total_tokens) == ("stop", used_tokens)
    assert not last.antmoot["usage"]["estimated"]
    assert server.get_metric("antmoot_tokens_total") - initial_metric == used_tokens


@pytest.mark.parametrize(
    "messages",
    [
        [{"role": "system", "content": "Greet the player."}],
        [*make_user_messages(POEM), {"role": "assistant", "content": "Six"}],
    ],
)
def test_direct_chat_accepts_non_user_last_message(server, messages):
    assert server.chat("auto", messages=messages).choices[0].message.content == WORKED
    assert [body["messages"] for body in server.backend.requests] == [messages]


@pytest.mark.parametrize("stream", [False, True])
def test_direct_chat_retries_failure_before_first_chunk(server, stream):
    server.backend.reply = reply_in_sequence(error_response(503), VERSE)
    response = server.post(model="auto", messages=make_user_messages(POEM), temperature=0.9, stream=stream)
    metadata = (parse_events(response)[-2][1] if stream else response.json())["antmoot"]
    assert VERSE in response.text and "sent again" in metadata["warnings"][0]
    assert [body["temperature"] for body in server.backend.requests] == [0.9] * metadata["usage"]["calls"]


def test_direct_chat_does_not_retry_after_first_chunk(server):
    server.backend.reply = Events([delta("Six"), DONE])
    with pytest.raises(openai.APIError, match="ended before"):
        list(server.chat("auto", POEM, stream=True))
    assert len(server.backend.requests) == 1


@pytest.mark.parametrize(
    "server_options",
    [{"strategies": {"auto": Auto(reply_tokens=300)}}, {"limits": Budget(tokens=400)}],
    ids=str,
)
def test_direct_chat_enforces_operator_limits(server_options):
    with Server(VERSE) as backend, start_server(backend, **server_options) as server:
        server.chat("auto", POEM)
        server.chat("auto", POEM, max_tokens=5000)
    assert [200 < body["max_tokens"] <= 300 for body in backend.requests] == [True, True]


def test_embedded_direct_chat_streams_incrementally():
    release = threading.Event()

    async def stream_reply(request):
        request.on_text("\nSix ")
        assert await asyncio.to_thread(release.wait, TIMEOUT_SECONDS)
        request.on_text("legs")
        return "\nSix legs, no rest.\n"

    with start_server(ScriptedModel(stream_reply)) as server:
        texts = (chunk.choices[0].delta.content for chunk in server.chat("auto", POEM, stream=True))
        assert [next(texts), next(texts)] == ["", "Six"]
        release.set()
        assert list(texts) == [" legs", ", no rest.", None]


def test_embedded_direct_chat_uses_client_temperature():
    model = ScriptedModel(lambda _: VERSE)
    with start_server(model) as server:
        replies = [server.chat("auto", POEM, temperature=1.2) for _ in range(2)]
    assert [request.temperature for request in model.requests] == [1.2, 1.2]
    assert model.requests[0].seed != model.requests[1].seed
    assert (replies[0].antmoot["stop"], replies[0].antmoot["ignored"]) == ("chat", [])


@pytest.mark.parametrize("name", ["auto", "cot"])
def test_max_tokens_spent_on_thinking_is_not_an_error(name):
    thinking = Completion("", "length", {"reasoning_content": "A sonnet?"})
    with Server(thinking) as backend, start_server(backend) as server:
        choice = server.chat(name, POEM, max_tokens=5).choices[0]
    assert (choice.message.content, choice.finish_reason) == ("", "length")


def test_stop_at_first_character_is_not_an_error():
    with start_server(ScriptedModel(lambda _: f"\n{VERSE}")) as server:
        choice = server.chat("auto", POEM, stop="\n").choices[0]
    assert (choice.message.content, choice.finish_reason) == ("", "stop")
