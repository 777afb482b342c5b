"""`Reply.step_states`, compared with the hidden states of transformers."""

import numpy as np
import pytest

from antmoot.core.errors import FatalError
from antmoot.core.ports import Projection
from tests.backends.embedded.test_model import F16_MODEL, make_request, open_model
from tests.support.real_model import SMALL_REPOSITORY, needs_llama

pytestmark = needs_llama

QUESTION = "List three fruits, one per line."
IDENTITY = Projection("identity")


async def test_step_states_match_transformers():
    torch = pytest.importorskip("torch", reason="needs the [train] extra")
    transformers = pytest.importorskip("transformers", reason="needs the [train] extra")
    async with open_model(F16_MODEL) as model:
        plain = await model.complete(make_request(QUESTION, max_tokens=14))
        reply = await model.complete(make_request(QUESTION, max_tokens=14, projection=IDENTITY))
    assert plain.step_states is None and plain.text == reply.text
    lines = [line for line in reply.text.split("\n") if line.strip()]
    assert len(lines) > 1 and reply.step_states.shape == (len(lines), 3 + 576)

    tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL_REPOSITORY)
    original = transformers.AutoModelForCausalLM.from_pretrained(SMALL_REPOSITORY, dtype=torch.float32)
    messages = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    line = tokenizer.encode(reply.text[: reply.text.index(lines[1])])
    with torch.no_grad():
        output = original(torch.tensor([prompt + line]), output_hidden_states=True)
    logprobs = output.logits[0, len(prompt) - 1 : -1].log_softmax(-1)
    entropy, logprob = -(logprobs.exp() * logprobs).sum(-1).mean(), logprobs[range(len(line)), line].mean()
    assert reply.step_states[0, :3] == pytest.approx([len(line), float(entropy), float(logprob)], abs=0.06)
    expected = output.hidden_states[-1][0, len(prompt) - 1 : -1].mean(0).numpy()
    assert reply.step_states[0, 3:] == pytest.approx(expected, abs=0.1)


async def test_step_states_are_projected_and_end_at_a_stop_string():
    matrix = np.random.default_rng(0).normal(size=(576, 4)).astype(np.float32)
    async with open_model(F16_MODEL) as model:
        full = await model.complete(make_request(QUESTION, max_tokens=14, projection=IDENTITY))
        stopped = await model.complete(
            make_request(QUESTION, stop=("\n",), projection=Projection("m", matrix))
        )
        with pytest.raises(FatalError, match="hidden size 5"):
            await model.complete(make_request(QUESTION, projection=Projection("m", matrix[:5])))
    assert stopped.step_states.shape == (1, 7) and stopped.step_states.dtype == np.float32
    assert stopped.step_states[0, 3:] == pytest.approx(full.step_states[0, 3:] @ matrix, abs=0.5)
