"""Converted models, compared with the originals under transformers."""

import io
import json
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from tests.support.real_model import SMALL_MODEL, SMALL_REPOSITORY

pytest.importorskip("llama_cpp", reason="needs the [local] extra")
torch = pytest.importorskip("torch", reason="needs the [train] extra")
transformers = pytest.importorskip("transformers", reason="needs the [train] extra")

import sentencepiece  # noqa: E402
from huggingface_hub import hf_hub_download  # noqa: E402

from antmoot import Message, Request  # noqa: E402
from antmoot.backends.embedded.bindings import LlamaConfig, LlamaContext  # noqa: E402
from antmoot.backends.embedded.chat_template import ChatFormat  # noqa: E402
from antmoot.backends.embedded.convert import convert_model  # noqa: E402
from antmoot.backends.embedded.sampling import SamplingParameters  # noqa: E402
from antmoot.backends.embedded.scheduler import ScheduledChunk  # noqa: E402
from antmoot.backends.embedded.weights import find_weights  # noqa: E402

TEXT = "Zoë's café sold 1,204 cups at $3.50 each.\n\n  How much was that? 答案 🙂"


def load_llama(path):
    return closing(LlamaContext(path, LlamaConfig(context=256, gpu_layers=0)))


def compute_max_difference(llama, original, tokens):
    """Return the largest difference in any token's probability, at any position."""
    llama.decode_batch(
        [ScheduledChunk(0, position, [token], True, []) for position, token in enumerate(tokens)]
    )
    actual = torch.tensor(np.array([llama.get_logits(row) for row in range(len(tokens))]))
    with torch.no_grad():
        expected = original(torch.tensor([tokens])).logits[0]
    return float((actual.softmax(-1) - expected.softmax(-1)).abs().max())


def test_conversion_preserves_smollm_prompt_tokens_and_probabilities():
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL_REPOSITORY)
    original = transformers.AutoModelForCausalLM.from_pretrained(SMALL_REPOSITORY, dtype=torch.float32)
    expected = tokenizer.apply_chat_template([{"role": "user", "content": TEXT}], add_generation_prompt=True)
    with load_llama(find_weights(f"{SMALL_MODEL}:F16").path) as llama:
        tokens = ChatFormat(llama.vocabulary).encode_prompt(Request((Message("user", TEXT),))).tokens
        assert tokens == expected["input_ids"]
        assert compute_max_difference(llama, original, tokens) < 0.02


def write_random_model(directory, model_class, **config_options):
    torch.manual_seed(0)
    shape = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "initializer_range": 0.3}
    config = model_class.config_class(num_attention_heads=2, num_key_value_heads=1, **shape | config_options)
    model = model_class(config).eval()
    model.save_pretrained(directory, max_shard_size="100KB")
    return model


def test_conversion_supports_llama3_rope_scaling_and_shards(tmp_path):
    rope = {
        "rope_type": "llama3",
        "rope_theta": 10_000.0,
        "factor": 8.0,
        "original_max_position_embeddings": 32,
    }
    original = write_random_model(
        tmp_path,
        transformers.LlamaForCausalLM,
        vocab_size=49152,
        rope_parameters=rope | {"low_freq_factor": 1.0, "high_freq_factor": 4.0},
    )
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(hf_hub_download(SMALL_REPOSITORY, name), tmp_path)
    with load_llama(convert_model(tmp_path, tmp_path, "F16")) as llama:
        assert compute_max_difference(llama, original, list(range(100, 200))) < 0.005


def test_conversion_supports_smollm3_and_its_sampling_settings(tmp_path):
    token_ids = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    original = write_random_model(
        tmp_path, transformers.SmolLM3ForCausalLM, vocab_size=49152, num_hidden_layers=4, **token_ids
    )
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(hf_hub_download(SMALL_REPOSITORY, name), tmp_path)
    (tmp_path / "generation_config.json").write_text('{"temperature": 0.75, "top_p": 0.5, "top_k": 20}')
    with load_llama(convert_model(tmp_path, tmp_path, "F16")) as llama:
        assert llama.recommended_sampling == SamplingParameters(0.75, 0.5, 20)
        assert compute_max_difference(llama, original, list(range(100, 150))) < 0.01


def test_conversion_reads_byte_fallback_tokens_without_a_sentencepiece_file(tmp_path):
    import tokenizers

    write_random_model(tmp_path, transformers.MistralForCausalLM, vocab_size=600, head_dim=16)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>", byte_fallback=True))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    special_tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=600, special_tokens=special_tokens, show_progress=False
    )
    tokenizer.train_from_iterator(Path(__file__).read_text("utf-8").split(), trainer)
    (tmp_path / "tokenizer.json").write_text(
        json.dumps(json.loads(tokenizer.to_str()) | {"added_tokens": []})
    )
    text = "the original model converts a probability of \u00df"
    with load_llama(convert_model(tmp_path, tmp_path, "F16")) as llama:
        assert llama.vocabulary.tokenize(text) == tokenizer.encode(text).ids


def test_conversion_supports_mistral_with_sentencepiece(tmp_path):
    original = write_random_model(tmp_path, transformers.MistralForCausalLM, vocab_size=420, head_dim=16)
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(Path(__file__).read_text("utf-8").splitlines()),
        model_writer=model,
        **{"model_type": "bpe", "vocab_size": 420, "byte_fallback": True, "minloglevel": 2},
        **{"normalization_rule_name": "identity", "remove_extra_whitespaces": False},
    )
    (tmp_path / "tokenizer.model").write_bytes(model.getvalue())
    (tmp_path / "tokenizer.json").write_text(
        json.dumps({"model": {"byte_fallback": True}, "added_tokens": []})
    )
    with load_llama(convert_model(tmp_path, tmp_path, "F16")) as llama:
        tokens = llama.vocabulary.tokenize(TEXT)
        assert tokens == sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).encode(TEXT)
        assert compute_max_difference(llama, original, tokens) < 0.01
