"""Servers that read only part of a prompt, and complete prompts whose counts look truncated."""

import math

import pytest

from antmoot import SC
from antmoot.core.errors import ContextOverflowError
from tests.support.remote import make_request, open_remote_model, send_request, solve_at
from tests.support.server import Completion, Server, get_prompt

SAMPLES = {
    "English": ("The committee considered several alternatives. ", 5.5),
    "German": ("Die Verwaltung prüft sämtliche Anträge. ", 2.8),
    "Chinese": ("委员会审议了几种备选方案。", 1.4),
    "Thai": ("คณะกรรมการพิจารณาทางเลือกหลายทาง", 3),
    "CSV": ("1042,widget,19.99\n", 1.5),
}
"""A text, and the characters per token of a tokenizer for it."""


def make_server(characters_per_token, context, retained_tokens, fingerprint):
    def respond(body):
        count = math.ceil(len(get_prompt(body)) / characters_per_token)
        usage = {"prompt_tokens": retained_tokens if count > context else count, "completion_tokens": 3}
        return Completion("Answer: 7", usage=usage, fields={"system_fingerprint": fingerprint})

    return Server(respond)


def make_prompt(language, token_count):
    text, characters_per_token = SAMPLES[language]
    return (text * token_count)[: int(token_count * characters_per_token)]


@pytest.mark.parametrize("language", SAMPLES)
@pytest.mark.parametrize(
    ("context", "retained_tokens", "fingerprint"),
    [(4096, 4096, None), (4096, 4095, None), (5000, 5000, None), (4096, 2051, "fp_ollama")],
)
async def test_truncated_prompt_raises_overflow(language, context, retained_tokens, fingerprint):
    with make_server(SAMPLES[language][1], context, retained_tokens, fingerprint) as server:
        async with open_remote_model(server=server) as (_, model):
            with pytest.raises(ContextOverflowError, match=f"read only {retained_tokens:,} tokens") as caught:
                await send_request(model, make_request(make_prompt(language, 5900)))
    assert caught.value.usage.prompt_tokens == retained_tokens
    assert server.usage.calls <= 2


@pytest.mark.parametrize("language", SAMPLES)
@pytest.mark.parametrize("token_count", [2048, 2051, 3333])
async def test_complete_prompt_is_accepted_without_warning(language, token_count):
    with make_server(SAMPLES[language][1], 4096, 2051, "fp_ollama") as server:
        async with open_remote_model(server=server) as (_, model):
            reply = await send_request(model, make_request(make_prompt(language, token_count)))
    assert (reply.text, reply.warnings) == ("Answer: 7", ())


async def test_ordinary_count_needs_no_second_call():
    with make_server(5.5, 8192, 8192, None) as server:
        async with open_remote_model(server=server) as (_, model):
            await send_request(model, make_request(make_prompt("English", 3333)))
    assert server.usage.calls == 1


async def test_vote_on_truncated_prompt_gives_no_answer():
    with make_server(1.4, 4096, 2051, "fp_ollama") as server, pytest.raises(ContextOverflowError):
        await solve_at(server, SC(samples=4), make_prompt("Chinese", 5900))
