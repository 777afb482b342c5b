"""The remote backend against a real llama.cpp server."""

import json
import subprocess
import sys
from importlib.util import find_spec

import pytest

from antmoot import SC, Engine, MoT
from antmoot.core.errors import ContextOverflowError
from tests.support.real_model import SMALL_MODEL, needs_llama
from tests.support.remote import make_request
from tests.support.scripted import HashingEmbedder

pytestmark = [needs_llama, pytest.mark.skipif(not find_spec("xllamacpp"), reason="needs xllamacpp")]

SERVER_PROGRAM = """
import sys, xllamacpp
params = xllamacpp.CommonParams()
params.model.path, params.hostnames, params.verbosity = sys.argv[1], ["127.0.0.1"], 0
params.n_ctx, params.n_parallel, params.kv_unified = 2048, 4, True
params.cpuparams.n_threads = params.cpuparams_batch.n_threads = 1
server = xllamacpp.Server(params)
print(server.listening_address, flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def url():
    from antmoot.backends.embedded.weights import find_weights

    command = [sys.executable, "-c", SERVER_PROGRAM, str(find_weights(SMALL_MODEL).path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


async def test_remote_prefill_labels_and_usage_match_embedded(url, monkeypatch):
    monkeypatch.setenv("LLAMACPP_BASE_URL", url)
    prefill_request = make_request(
        "List the days.", prefill="1. Monday\n2. Tuesday\n", stop=("\n",), max_tokens=16
    )
    label_request = make_request("Is snow white? Say Yes or No.", labels=("Yes", "No"), max_tokens=1)
    async with Engine([SMALL_MODEL, "llamacpp/small"]) as engine:
        embedded_reply, remote_reply = [await model.complete(prefill_request) for model in engine.pool]
        assert embedded_reply.text == remote_reply.text == "3. Wednesday"
        assert embedded_reply.usage.tokens == remote_reply.usage.tokens

        embedded_reply, remote_reply = [await model.complete(label_request) for model in engine.pool]
        assert remote_reply.labels == pytest.approx(embedded_reply.labels, abs=0.1)

        with pytest.raises(ContextOverflowError):
            await engine.pool[1].complete(make_request("1 2 3 " * 1000))


async def test_schema_and_allowed_texts_constrain_reply(url, monkeypatch):
    monkeypatch.setenv("LLAMACPP_BASE_URL", url)
    schema = {
        "type": "object",
        "properties": {"white": {"type": "boolean"}},
        "required": ["white"],
        "additionalProperties": False,
    }
    async with Engine("llamacpp/small") as engine:
        (model,) = engine.pool
        record = await model.complete(make_request("Is snow white?", json_schema=schema, max_tokens=30))
        label = await model.complete(
            make_request("Name a fruit.", allowed_texts=("oak", "elm"), max_tokens=4)
        )
    assert json.loads(record.text).keys() == {"white"}
    assert label.text in ("oak", "elm")


async def test_vote_is_merged_within_slot_count_with_exact_usage(url):
    async with Engine(base_url=url) as engine:
        result = await engine.solve("Tell me a story.", SC(reply_tokens=16, temperature=1.5))
    rejected, *calls = sorted(result.trace.calls, key=lambda call: not call.error)
    assert "'n'" in rejected.error and not any(call.error for call in calls)
    assert len({call.text for call in calls}) == 8
    assert [bool(call.usage.prompt_tokens) for call in calls] == [True, False, False, False] * 2
    assert {call.usage.completion_tokens for call in calls if call.finish == "length"} == {16}
    assert not result.usage.estimated


async def test_mot_answers_with_only_base_url(url):
    async with Engine(base_url=url, embedder=HashingEmbedder()) as engine:
        result = await engine.solve("What is 6 times 7?", MoT(reply_tokens=60, k_max=2, rounds=0, examples=0))
    assert result.answer and not result.usage.estimated
    assert all("truncated" in warning for warning in result.warnings)
    assert result.usage.cached_tokens > 0
