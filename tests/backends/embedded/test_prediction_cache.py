"""A request that follows an earlier one's tokens samples from cached predictions, on a pretrained model."""

from dataclasses import replace

import pytest

from antmoot.core.ports import Projection
from tests.backends.embedded.test_model import F16_MODEL, make_request, open_model
from tests.support.real_model import needs_llama

pytestmark = [needs_llama, pytest.mark.filterwarnings("ignore:llama_token_get_attr")]  # Called by llguidance.

REQUEST = make_request("Name France's capital.", max_tokens=8)


@pytest.fixture
def decoded_tokens(monkeypatch):
    """The tokens of every forward pass."""
    from antmoot.backends.embedded.bindings import LlamaContext

    tokens, decode_batch = [], LlamaContext.decode_batch

    def record_batch(llama, chunks, adapter_id):
        tokens.extend(token for chunk in chunks for token in chunk.tokens)
        return decode_batch(llama, chunks, adapter_id)

    monkeypatch.setattr(LlamaContext, "decode_batch", record_batch)
    return tokens


@pytest.mark.parametrize(
    "options", [{}, {"allowed_texts": ("It is Paris", "It is Rome")}, {"projection": Projection("identity")}]
)
async def test_repeated_request_needs_no_forward_pass(decoded_tokens, options):
    async with open_model() as model:
        first = await model.complete(replace(REQUEST, **options))
        decoded_tokens.clear()
        second = await model.complete(replace(REQUEST, **options))
    assert decoded_tokens == []
    assert (second.text, second.logprob, second.labels) == (first.text, first.logprob, first.labels)
    assert second.usage.computed_tokens == first.usage.completion_tokens > 1


async def test_cached_predictions_leave_replies_unchanged(decoded_tokens):
    requests = [
        REQUEST,
        *(replace(REQUEST, temperature=0.7, seed=seed) for seed in range(6)),
        replace(REQUEST, allowed_texts=("The capital is Lyon", "The city is Nice")),
        replace(REQUEST, allowed_texts=("The capital was Vichy",)),
        replace(REQUEST, prefill="The capital", allowed_texts=("The capital was Vichy",)),
        REQUEST,
    ]
    async with open_model(F16_MODEL, share=False) as model:
        expected = [await model.complete(request) for request in requests]
    decoded_tokens.clear()
    async with open_model(F16_MODEL) as model:
        actual = [await model.complete(request) for request in requests]
    assert [reply.text for reply in actual] == [reply.text for reply in expected]
    assert len({reply.text for reply in actual}) > 3
    for name in ("logprob", "entropy"):
        expected_values = [getattr(reply, name) for reply in expected]
        assert [getattr(reply, name) for reply in actual] == pytest.approx(expected_values, abs=0.02)
    generated_count = sum(reply.usage.completion_tokens for reply in actual)
    assert len(decoded_tokens) - actual[0].usage.prompt_tokens < 0.7 * generated_count


async def test_prediction_without_hidden_states_is_recomputed_for_a_projection():
    async with open_model() as model:
        await model.complete(REQUEST)
        reply = await model.complete(replace(REQUEST, projection=Projection("identity")))
    assert reply.step_states[:, 0].sum() == reply.usage.completion_tokens
