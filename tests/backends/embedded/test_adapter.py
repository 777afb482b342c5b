"""LoRA adapters in the embedded backend, compared with peft on a tiny random model."""

import asyncio
import json
import shutil
from contextlib import AsyncExitStack

import pytest

from antmoot import InputError, Message, Request
from antmoot.backends.embedded import is_embedded, open_embedded
from antmoot.core.errors import FatalError
from tests.support.tiny_model import write_adapter, write_llama

torch = pytest.importorskip("torch", reason="needs the [train] extra")
transformers = pytest.importorskip("transformers", reason="needs the [train] extra")

QUESTION = "A library has 4 shelves of 15 books. How many are left?"
REQUEST = Request((Message("user", QUESTION),), max_tokens=6)


@pytest.fixture
async def open_model(tiny):
    async with AsyncExitStack() as stack:

        async def open_and_register(adapter=None, source=f"{tiny}:F16"):
            model = await open_embedded(source, adapter=adapter, threads=1)
            stack.push_async_callback(model.close)
            return model

        yield open_and_register


def generate_greedily(model, tiny):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny)
    messages = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    output = model.generate(**prompt, max_new_tokens=6, output_logits=True, return_dict_in_generate=True)
    logprobs, tokens = torch.cat(output.logits).log_softmax(-1).max(-1)
    return tokenizer.decode(tokens).rstrip("\ufffd"), pytest.approx(float(logprobs.mean()), abs=0.01)


async def test_concurrent_adapters_match_peft(tiny, open_model, tmp_path):
    lora_variants = [
        {},
        {"use_rslora": True, "target_modules": ["q_proj", "k_proj"]},
        {"rank_pattern": {"v_proj": 2}},
    ]
    peft_models = [
        write_adapter(tmp_path / str(seed), tiny, seed, **options)
        for seed, options in enumerate(lora_variants)
    ]
    expected = [generate_greedily(model, tiny) for model in peft_models]
    with peft_models[0].disable_adapter():
        expected.append(generate_greedily(peft_models[0], tiny))
    assert len({text for text, _ in expected}) == 4

    models = [await open_model(adapter) for adapter in [*sorted(tmp_path.iterdir()), None]]
    replies = await asyncio.gather(*(model.complete(REQUEST) for model in models * 2))
    assert [(reply.text.rstrip("\ufffd"), reply.logprob) for reply in replies] == expected * 2
    assert [reply.usage.cached_tokens > 0 for reply in replies] == [False] * 4 + [True] * 4


async def test_weights_load_once_and_unload_after_the_last_model_closes(
    tiny, open_model, tmp_path, monkeypatch
):
    from antmoot.backends.embedded import worker

    loads, load = [], worker.LlamaContext
    monkeypatch.setattr(worker, "LlamaContext", lambda *args: loads.append(args) or load(*args))
    write_adapter(tmp_path, tiny)
    base_model, adapted_model = await asyncio.gather(open_model(), open_model(tmp_path))
    long_call = asyncio.create_task(base_model.complete(Request(REQUEST.messages, 2000, temperature=2)))
    await asyncio.sleep(0)
    await base_model.close()
    with pytest.raises(FatalError, match="closed"):
        await long_call
    assert (await adapted_model.complete(REQUEST)).text and len(loads) == 1
    await adapted_model.close()
    await open_model()
    assert len(loads) == 2


async def test_identity_depends_on_adapter_content_and_not_path(tiny, open_model, tmp_path):
    from antmoot.backends.embedded.weights import find_weights

    write_adapter(tmp_path / "a", tiny)
    first = (await open_model(tmp_path / "a")).identity
    assert (await open_model(shutil.copytree(tmp_path / "a", tmp_path / "moved"))).identity == first
    write_adapter(tmp_path / "a", tiny, seed=1)
    write_adapter(tmp_path / "b", tiny, lora_alpha=9)
    other_identities = [
        (await open_model(adapter)).identity for adapter in (tmp_path / "a", tmp_path / "b", None)
    ]
    assert len({first, *other_identities}) == 4
    assert other_identities[-1] == find_weights(f"{tiny}:F16").identity


async def test_adapter_directory_is_accepted_as_a_source(tiny, open_model, tmp_path, monkeypatch):
    write_adapter(tmp_path / "science", tiny)
    monkeypatch.chdir(tmp_path)
    assert is_embedded("science")
    assert (await open_model(source="science")).identity == (await open_model("science", str(tiny))).identity


async def test_gguf_adapter_matches_its_peft_source(tiny, open_model, tmp_path, monkeypatch):
    from antmoot.backends.embedded.bindings import LlamaContext

    add_adapter = LlamaContext.add_adapter

    def copy_and_add_adapter(llama, adapter_id, path, display_name):
        add_adapter(llama, adapter_id, shutil.copy(path, tmp_path), display_name)

    with monkeypatch.context() as patch:
        patch.setattr(LlamaContext, "add_adapter", copy_and_add_adapter)
        write_adapter(tmp_path, tiny)
        models = [await open_model(tmp_path)]
    models.append(await open_model(tmp_path / "adapter.gguf"))
    first, second = [(await model.complete(REQUEST)).text for model in models]
    assert first == second


def change_config(**changes):
    def corrupt(directory, _):
        path = directory / "adapter_config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return corrupt


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda directory, _: (directory / "adapter_model.safetensors").unlink(), "no adapter_model"),
        (lambda directory, _: (directory / "adapter_model.safetensors").write_text("cut"), "damaged"),
        (lambda directory, _: (directory / "adapter_config.json").write_text("[1"), "damaged"),
        (
            lambda directory, _: write_adapter(directory, write_llama(directory / "wide", 128)),
            "wide.*another model",
        ),
        (lambda directory, base: write_adapter(directory, base, use_dora=True), "sets use_dora"),
        (lambda directory, base: write_adapter(directory, base, modules_to_save=["norm"]), "has .*norm"),
        (change_config(init_lora_weights="pissa"), "sets init_lora_weights"),
        (change_config(alpha_pattern={"q_proj": 1}), "sets alpha_pattern"),
        (change_config(lora_alpha=float("nan")), "not finite"),
    ],
)
async def test_damaged_or_unsupported_adapter_is_rejected(tiny, open_model, tmp_path, corrupt, message):
    base_model = await open_model()
    write_adapter(tmp_path, tiny)
    corrupt(tmp_path, tiny)
    with pytest.raises(InputError, match=message):
        await open_model(tmp_path)
    assert (await base_model.complete(REQUEST)).text
