"""Converts a Llama-family safetensors model to GGUF, without torch."""

import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401 - registers bfloat16 with numpy
import numpy as np
from rich.console import Console
from rich.progress import Progress
from safetensors import SafetensorError, safe_open

from antmoot.backends.embedded.bindings import quantize
from antmoot.core.errors import InputError

GGUF_ARCHITECTURES = {
    "LlamaForCausalLM": "llama",
    "MistralForCausalLM": "llama",
    "SmolLM3ForCausalLM": "smollm3",
}
SMALL_MODEL_PARAMETERS = 3e9
"""Smaller models default to 8-bit quantization: 4 bits would lose too much accuracy for the speed."""
TEKKEN_PATTERN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
"""The pre-tokenizer of Mistral Nemo and later Mistral models."""
UNSUPPORTED_HINT = (
    "use a GGUF build of it instead (hf:OWNER/REPO-GGUF or a .gguf file), or serve it and pass --base-url"
)


def read_config(directory: Path, name: str) -> dict[str, Any]:
    """Return the model's config, with defaults filled in. Raise `InputError` if it cannot be converted."""
    config: dict[str, Any] = json.loads((directory / "config.json").read_bytes())
    architecture = (config.get("architectures") or ["unknown"])[0]
    if architecture not in GGUF_ARCHITECTURES:
        raise InputError(
            f"{name} is a {architecture}, and only Llama-family models are converted: {UNSUPPORTED_HINT}"
        )
    rope = {"rope_theta": config.get("rope_theta", 10_000.0)}
    rope |= config.get("rope_parameters") or config.get("rope_scaling") or {}
    if rope.get("rope_type", rope.get("type", "default")) not in ("default", "llama3"):
        raise InputError(f"{name} uses a `rope_type` other than default or llama3: {UNSUPPORTED_HINT}")
    if "quantization_config" in config:
        raise InputError(f"{name} is already quantized for another engine: {UNSUPPORTED_HINT}")
    # llama.cpp hard-codes which layers of this architecture have no positional encoding.
    if any(
        bool(uses_rope) != (layer % 4 != 3)
        for layer, uses_rope in enumerate(config.get("no_rope_layers") or ())
    ):
        raise InputError(f"{name} has `no_rope_layers` other than every fourth layer: {UNSUPPORTED_HINT}")
    head_count = config["num_attention_heads"]
    return config | {
        "gguf_architecture": GGUF_ARCHITECTURES[architecture],
        "rope": rope,
        "head_dim": config.get("head_dim") or config["hidden_size"] // head_count,
        "num_key_value_heads": config.get("num_key_value_heads") or head_count,
    }


def validate_tokenizer(directory: Path) -> None:
    """Raise `InputError` if the tokenizer.json in `directory` cannot be converted."""
    with _wrap_read_errors(directory):
        tokenizer = json.loads((directory / "tokenizer.json").read_bytes())
        if not tokenizer["model"].get("byte_fallback"):
            _detect_pre_tokenizer(tokenizer, directory)


def convert_model(directory: Path, output_directory: Path, quantization: str | None) -> Path:
    """Write the model as a GGUF file in `output_directory`, with one tensor in memory at a time."""
    f16_path, quantized_path = output_directory / "f16.gguf", output_directory / "quantized.gguf"
    with _wrap_read_errors(directory):
        config = read_config(directory, str(directory))
    with (
        closing(gguf.GGUFWriter(f16_path, config["gguf_architecture"])) as writer,
        _wrap_read_errors(directory),
    ):
        _add_hyperparameters(writer, config)
        _add_sampling_parameters(writer, directory)
        _add_tokenizer(writer, directory, config["vocab_size"])
        shapes = {name: tensor.get_shape() for name, tensor in _iterate_tensors(directory, config)}
        rope_tensors = _compute_rope_factors(config)
        for name, shape in (shapes | {name: array.shape for name, array in rope_tensors.items()}).items():
            dtype = _get_storage_dtype(len(shape))
            writer.add_tensor_info(name, shape, dtype, math.prod(shape) * dtype.itemsize)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        with _show_progress("Converting", len(shapes)) as advance:
            for name, tensor in _iterate_tensors(directory, config):
                array = permute_rope_rows(name, tensor[:], config["head_dim"])
                writer.write_tensor_data(array.astype(np.float32).astype(_get_storage_dtype(array.ndim)))
                advance()
        for array in rope_tensors.values():
            writer.write_tensor_data(array)
    if quantization == "F16":
        return f16_path
    is_small = sum(map(math.prod, shapes.values())) < SMALL_MODEL_PARAMETERS
    quantization = quantization or ("Q8_0" if is_small else "Q4_K_M")
    with _show_progress(f"Quantizing to {quantization}", len(shapes) + len(rope_tensors)) as advance:
        quantize(f16_path, quantized_path, quantization, advance)
    return quantized_path


@contextmanager
def _wrap_read_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (SafetensorError, KeyError, ValueError) as error:
        raise InputError(f"the model in {directory} is damaged or incomplete: {error!r}") from error


@contextmanager
def _show_progress(description: str, total: int) -> Iterator[Callable[[], None]]:
    """Show a progress bar on stderr, and yield the function that advances it."""
    with Progress(console=Console(stderr=True), redirect_stdout=False) as progress:
        yield partial(progress.advance, progress.add_task(description, total=total))


def _add_hyperparameters(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(config["head_dim"])
    writer.add_value_length(config["head_dim"])
    writer.add_rope_dimension_count(config["head_dim"])
    writer.add_rope_freq_base(config["rope"]["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _add_sampling_parameters(writer: gguf.GGUFWriter, directory: Path) -> None:
    path = directory / "generation_config.json"
    config = json.loads(path.read_bytes()) if path.is_file() else {}
    if temperature := config.get("temperature"):
        writer.add_sampling_temp(temperature)
    if top_p := config.get("top_p"):
        writer.add_sampling_top_p(top_p)
    if top_k := config.get("top_k"):
        writer.add_sampling_top_k(top_k)


def _add_tokenizer(writer: gguf.GGUFWriter, directory: Path, vocabulary_size: int) -> None:
    tokenizer = json.loads((directory / "tokenizer.json").read_bytes())
    entries = [(f"[PAD{token}]".encode(), -1000.0, gguf.TokenType.UNUSED) for token in range(vocabulary_size)]
    is_byte_level_bpe = not tokenizer["model"].get("byte_fallback")
    if is_byte_level_bpe:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(_detect_pre_tokenizer(tokenizer, directory))
        for text, token in tokenizer["model"]["vocab"].items():
            entries[token] = (text.encode(), 0.0, gguf.TokenType.NORMAL)
    else:
        writer.add_tokenizer_model("llama")
        for token, entry in _read_sentencepiece_tokens(tokenizer, directory):
            entries[token] = entry
        config_path = directory / "tokenizer_config.json"
        if config_path.is_file() and json.loads(config_path.read_bytes()).get("add_prefix_space") is False:
            writer.add_add_space_prefix(False)
    for added_token in tokenizer["added_tokens"]:
        if added_token["id"] < vocabulary_size and entries[added_token["id"]][2] != gguf.TokenType.UNKNOWN:
            token_type = gguf.TokenType.CONTROL if added_token["special"] else gguf.TokenType.USER_DEFINED
            entries[added_token["id"]] = (added_token["content"].encode(), 0.0, token_type)
    texts, scores, token_types = zip(*entries, strict=True)
    writer.add_token_list(texts)
    writer.add_token_scores(scores)
    writer.add_token_types(token_types)
    gguf.SpecialVocab(directory, load_merges=is_byte_level_bpe).add_to_gguf(writer, quiet=True)


def _read_sentencepiece_tokens(
    tokenizer: dict[str, Any], directory: Path
) -> Iterator[tuple[int, tuple[bytes, float, gguf.TokenType]]]:
    """Yield each token with its text, score and type, from tokenizer.model or else from tokenizer.json."""
    if (directory / "tokenizer.model").is_file():
        yield from enumerate(gguf.SentencePieceVocab(directory).sentencepiece_tokens())
        return
    model = tokenizer["model"]
    # llama.cpp merges the pair with the highest score first, so a score is the negated rank of a merge.
    merged_texts = [
        "".join(merge.split(" ") if isinstance(merge, str) else merge) for merge in model["merges"]
    ]
    ranks = {text: rank for rank, text in reversed(list(enumerate(merged_texts)))}
    for text, token in model["vocab"].items():
        token_type = gguf.TokenType.BYTE if re.fullmatch(r"<0x[0-9A-F]{2}>", text) else gguf.TokenType.NORMAL
        if text == model.get("unk_token"):
            token_type = gguf.TokenType.UNKNOWN
        yield token, (text.encode(), -float(ranks.get(text, len(merged_texts))), token_type)


def _detect_pre_tokenizer(tokenizer: dict[str, Any], directory: Path) -> str:
    """Return llama.cpp's name for the pre-tokenizer. A wrong name gives wrong tokens with no error."""
    pre_tokenizer_config = tokenizer["pre_tokenizer"] or {}
    match pre_tokenizer_config.get("pretokenizers", [pre_tokenizer_config]):
        case [{"type": "Digits", "individual_digits": True}, {"type": "ByteLevel"}]:
            return "smollm"
        case [{"type": "ByteLevel"}]:
            return "gpt-2"
        case [{"type": "Split", "pattern": {"Regex": str(pattern)}}, {"type": "ByteLevel"}] if (
            pattern.startswith("(?i:'s|'t|") and r"\p{N}{1,3}" in pattern
        ):
            return "llama-bpe"
        case [{"type": "Split", "pattern": {"Regex": str(pattern)}}, {"type": "ByteLevel"}] if (
            pattern == TEKKEN_PATTERN
        ):
            return "tekken"
    raise InputError(f"the tokenizer in {directory} has an unsupported `pre_tokenizer`: {UNSUPPORTED_HINT}")


def _iterate_tensors(directory: Path, config: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield each tensor's GGUF name and a lazy slice of its data."""
    gguf_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for file in sorted(directory.glob("model*.safetensors")):
        with safe_open(file, "numpy") as tensors:
            for name in tensors.keys():  # noqa: SIM118 - not a dict
                if not name.endswith("inv_freq"):
                    stem, _, suffix = name.rpartition(".")
                    yield f"{gguf_names[stem]}.{suffix}", tensors.get_slice(name)


def _get_storage_dtype(dimension_count: int) -> np.dtype[Any]:
    return np.dtype(np.float16 if dimension_count > 1 else np.float32)


def permute_rope_rows(name: str, array: np.ndarray, head_dim: int) -> np.ndarray:
    """Reorder query and key rows for RoPE: transformers pairs a head's halves, llama.cpp adjacent rows."""
    if ".attn_q." in name or ".attn_k." in name:
        halves = array.reshape(-1, 2, head_dim // 2, *array.shape[1:])
        array = halves.swapaxes(1, 2).reshape(array.shape)
    return array


def _compute_rope_factors(config: dict[str, Any]) -> dict[str, np.ndarray]:
    """Return Llama 3.1's scaling of low RoPE frequencies, as the tensor of divisors that llama.cpp reads."""
    rope, head_dim = config["rope"], config["head_dim"]
    if rope.get("rope_type") != "llama3":
        return {}
    wavelengths = 2 * np.pi * rope["rope_theta"] ** (np.arange(0, head_dim, 2) / head_dim)
    rotations = rope["original_max_position_embeddings"] / wavelengths
    unscaled_fraction = np.clip(
        (rotations - rope["low_freq_factor"]) / (rope["high_freq_factor"] - rope["low_freq_factor"]), 0, 1
    )
    return {
        "rope_freqs.weight": (1 / ((1 - unscaled_fraction) / rope["factor"] + unscaled_fraction)).astype(
            np.float32
        )
    }
