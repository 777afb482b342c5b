"""A tiny Llama with random weights and a trained tokenizer, and random LoRA adapters for it."""

from functools import partial

import pytest

from antmoot.answers.outputs.number import NumberOutput
from antmoot.answers.outputs.short import INSTRUCTIONS
from antmoot.backends.hub import hub

CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def redirect_conversions(directory, monkeypatch):
    """Store converted models and cached prefixes in `directory`, not in the user's cache."""
    pytest.importorskip("llama_cpp", reason="needs the [local] extra")
    monkeypatch.setattr(hub, "cached_assets_path", partial(hub.cached_assets_path, assets_dir=directory))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """The tiny model's directory. Converted models are stored in its sibling, `assets`."""
    directory = tmp_path_factory.mktemp("tiny")
    with pytest.MonkeyPatch.context() as monkeypatch:
        redirect_conversions(directory / "assets", monkeypatch)
        yield write_llama(directory / "model")


def write_llama(directory, hidden_size=64):
    torch = pytest.importorskip("torch", reason="needs the [train] extra")
    transformers = pytest.importorskip("transformers", reason="needs the [train] extra")
    pytest.importorskip("trl", reason="needs the [train] extra")
    from tokenizers import ByteLevelBPETokenizer

    bpe = ByteLevelBPETokenizer()
    texts = [INSTRUCTIONS["brief"], *(question.text + reply for question, reply in NumberOutput.examples)]
    bpe.train_from_iterator(
        texts, min_frequency=1, special_tokens=["<|im_end|>", "<|im_start|>"], show_progress=False
    )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=bpe._tokenizer, eos_token="<|im_end|>", chat_template=CHAT_TEMPLATE
    )
    tokenizer.save_pretrained(directory)
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=hidden_size,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.2,
        bos_token_id=1,
        eos_token_id=0,
    )
    transformers.LlamaForCausalLM(config).save_pretrained(directory)
    return directory


def write_adapter(directory, base, seed=0, **lora_options):
    """Save a random adapter for the model in `base`, and return the peft model."""
    peft = pytest.importorskip("peft", reason="needs the [train] extra")
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    torch.manual_seed(seed)
    defaults = {"r": 4, "lora_alpha": 8, "target_modules": "all-linear", "init_lora_weights": False}
    peft_model = peft.get_peft_model(model, peft.LoraConfig(**defaults | lora_options)).eval()
    peft_model.save_pretrained(directory, save_embedding_layers=False)
    return peft_model


def load_weights(directory):
    return (directory / "adapter_model.safetensors").read_bytes()


def interrupt_at(step_count, monkeypatch):
    """Checkpoint every step, and raise KeyboardInterrupt once, after `step_count`. Return the step log."""
    pytest.importorskip("trl", reason="needs the [train] extra")
    from antmoot.training.adapters import trainer

    steps, original_on_step_end = [], trainer._ProgressCallback.on_step_end

    def on_step_end(callback, args, state, control, **_):
        steps.append(state.global_step)
        if len(steps) == step_count:
            raise KeyboardInterrupt
        original_on_step_end(callback, args, state, control)

    monkeypatch.setattr(trainer, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(trainer._ProgressCallback, "on_step_end", on_step_end)
    return steps
