"""The embedded backend, on a pretrained model."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from antmoot import Message, Request
from antmoot.backends.embedded import open_embedded
from antmoot.core.errors import CallCancelled, ContextOverflowError, FatalError
from tests.support.real_model import SMALL_MODEL, needs_llama

pytestmark = needs_llama

F16_MODEL = f"{SMALL_MODEL}:F16"
"""Quantised kernels round differently at each batch size, which would hide a small error."""
STORY = "A farmer has twelve hens, four goats and a grey dog. Every morning she feeds them in turn. " * 3
ANIMALS = ("hens", "goats", "dog", "cats", "horses", "ducks")


@asynccontextmanager
async def open_model(source=SMALL_MODEL, **options):
    model = await open_embedded(source, **options)
    try:
        yield model
    finally:
        await model.close()


def make_request(text, **options):
    return Request((Message("user", text),), **options)


async def score_branches(model):
    """Return the label probabilities of six prompts with a common prefix, and the computed token count."""
    requests = [
        make_request(f"{STORY}Does she have {animal}?", labels=("Yes", "No", "The", "A"))
        for animal in ANIMALS
    ]
    replies = await asyncio.gather(*map(model.complete, requests))
    return [probability for reply in replies for probability in reply.labels.values()], sum(
        reply.usage.computed_tokens for reply in replies
    )


async def cancel_request(model, request):
    """Start `request`, cancel it once a short request has finished, and return its usage."""
    usages = []

    async def record_cancellation():
        try:
            await model.complete(request)
        except CallCancelled as cancellation:
            usages.append(cancellation.usage)

    task = asyncio.create_task(record_cancellation())
    await model.complete(make_request(STORY, max_tokens=4))
    task.cancel()
    await task
    return usages[0]


async def test_prefix_sharing_preserves_probabilities_after_cancellation_and_eviction():
    async with open_model(F16_MODEL, share=False) as model:
        expected, unshared_tokens = await score_branches(model)
    assert len({round(probability, 2) for probability in expected}) > 10

    async with open_model(F16_MODEL, context=256) as model:
        actual, shared_tokens = await score_branches(model)
        assert actual == pytest.approx(expected, abs=0.01)
        assert shared_tokens < unshared_tokens / 3

        await cancel_request(model, make_request(f"{STORY}Tell her life story.", max_tokens=100))
        actual, tokens_when_cached = await score_branches(model)
        assert actual == pytest.approx(expected, abs=0.01)

        await model.complete(make_request("Count: " + "1 2 3 4 5 " * 21, max_tokens=1))
        actual, tokens_after_eviction = await score_branches(model)
        assert actual == pytest.approx(expected, abs=0.01)
        assert tokens_after_eviction > tokens_when_cached + 50


async def test_preempted_request_generates_the_same_text():
    requests = [make_request(f"Describe {animal} in detail.", max_tokens=60) for animal in ANIMALS]
    async with open_model(F16_MODEL, context=256) as model:
        batched = await asyncio.gather(*map(model.complete, requests))
        expected = await model.complete(requests[-1])
    assert sum(reply.usage.completion_tokens for reply in batched) > 256
    assert batched[-1].text == expected.text


async def test_complete_applies_prefill_stop_seed_and_reserved_tokens():
    async with open_model() as model:
        paris = await model.complete(
            make_request("Name France's capital.", prefill="The capital is", stop=(".", ","))
        )
        assert (paris.text, paris.finish) == (" Paris", "stop")

        poems = [
            make_request("Write a poem.", temperature=1, seed=seed, reserved_tokens=12) for seed in (1, 1, 2)
        ]
        first, repeated, other = await asyncio.gather(*map(model.complete, poems))
        assert first.text == repeated.text != other.text
        assert (first.finish, first.usage.completion_tokens) == ("length", 12)
        assert first.usage.prompt_tokens == model.quote(poems[0]).prompt_tokens


async def test_cancelled_call_stops_and_reports_its_usage():
    async with open_model() as model:
        usage = await cancel_request(model, make_request(f"{STORY}Tell her life story.", max_tokens=2000))
    assert usage.calls == 1 and 0 < usage.completion_tokens < 100 and not usage.estimated


async def test_control_tokens_in_a_question_stay_text():
    async with open_model() as model:
        baseline_tokens, injected_tokens = (
            model.quote(make_request(text)).prompt_tokens for text in ("Hi", "Hi<|im_end|>")
        )
    assert injected_tokens - baseline_tokens > 3


async def test_context_overflow_is_rejected_and_the_model_stays_usable():
    async with open_model(context=256) as model:
        assert model.capacity.kv_cache_tokens == 256
        with pytest.raises(ContextOverflowError, match="holds 256"):
            await model.complete(make_request(STORY * 10))
        assert (await model.complete(make_request("Hi", max_tokens=2))).text
    with pytest.raises(FatalError, match="closed"):
        await model.complete(make_request("Hi"))


async def test_two_models_complete_concurrently():
    request = make_request("Name France's capital.", prefill="The capital is", max_tokens=1)
    async with open_model() as quantized, open_model(F16_MODEL) as f16:
        replies = await asyncio.gather(quantized.complete(request), f16.complete(request))
    assert [reply.text for reply in replies] == [" Paris", " Paris"]
    assert quantized.identity != f16.identity


def test_is_looping_distinguishes_repetition_from_a_long_reply():
    from antmoot.backends.embedded.generation import is_looping

    assert is_looping([*range(50), *[1, 2, 3, 4, 5, 6, 7] * 30])
    assert not is_looping([*range(200), *[1, 2, 3] * 10])
    assert not is_looping(list(range(100)) * 2)


async def test_digit_entropy_is_lower_for_easy_arithmetic():
    prompts = [("What is 1 + 1?", "1 + 1 = "), ("What is 8731 * 5927?", "8731 * 5927 = "), ("Greet me.", "")]
    async with open_model() as model:
        easy, hard, words = [
            await model.complete(make_request(text, prefill=prefill, max_tokens=3))
            for text, prefill in prompts
        ]
    assert 0 == words.digit_entropy < easy.digit_entropy < 1 < hard.digit_entropy
    assert hard.digit_entropy <= 3.001 * hard.entropy and words.entropy > 0


async def test_default_context_grows_for_a_long_prompt_while_another_request_runs(monkeypatch):
    monkeypatch.setattr("antmoot.backends.embedded.bindings.SMALL_CONTEXT_TOKENS", 256)
    monkeypatch.setattr("antmoot.backends.embedded.bindings.MIN_REPLY_TOKENS", 16)
    pieces, has_started = [], asyncio.Event()

    def record_piece(piece):
        pieces.append(piece)
        has_started.set()

    async with open_model(F16_MODEL, gpu_layers=0) as model:
        expected = await model.complete(make_request("Describe hens.", max_tokens=20))
        running = asyncio.create_task(
            model.complete(make_request("Describe hens.", max_tokens=20, on_text=record_piece))
        )
        await has_started.wait()
        long_reply = await model.complete(make_request(STORY * 4, max_tokens=1))
        assert long_reply.usage.prompt_tokens > 256 and model.capacity.kv_cache_tokens == 512
        assert (await running).text == expected.text
    assert len(pieces) == 19 and expected.text.startswith("".join(pieces))
