"""Inference of a BERT sentence encoder in NumPy, which spares the installation an inference runtime."""

import json
import math
import threading
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file
from threadpoolctl import ThreadpoolController
from tokenizers import Tokenizer

type Matrix = NDArray[np.float32]

GELU_BLOCK_ROWS = 16
"""A block of this size stays in the CPU cache."""
ERFC_SCALE = 0.3275911
ERFC_COEFFICIENTS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)
"""Abramowitz and Stegun's formula 7.1.26, whose error of 1.5e-7 is about that of float32."""


class BertEncoder:
    """The model in a Hugging Face `directory`, with mean pooling. It is thread-safe."""

    def __init__(self, directory: Path) -> None:
        self._config = json.loads((directory / "config.json").read_bytes())
        self._weights: dict[str, Matrix] = load_file(directory / "model.safetensors")
        self._tokenizer = _load_tokenizer(
            directory / "tokenizer.json", self._config["max_position_embeddings"]
        )
        self._thread_pools, self._lock = ThreadpoolController(), threading.Lock()

    def encode(self, text: str) -> Matrix:
        """Return the embedding of `text`. There is no batching, which would change its low-order bits."""
        # With one thread, BLAS has no spinning thread pool to compete with an embedded model.
        with self._lock, self._thread_pools.limit(limits=1, user_api="blas"):
            states = self._embed_tokens(self._tokenizer.encode(text).ids)
            for index in range(self._config["num_hidden_layers"]):
                states = self._apply_layer(f"encoder.layer.{index}", states)
        return np.asarray(states.mean(axis=0, dtype=np.float64), np.float32)

    def _embed_tokens(self, tokens: list[int]) -> Matrix:
        states = (
            self._weights["embeddings.word_embeddings.weight"][tokens]
            + self._weights["embeddings.token_type_embeddings.weight"][0]
            + self._weights["embeddings.position_embeddings.weight"][: len(tokens)]
        )
        return self._apply_layer_norm("embeddings.LayerNorm", states)

    def _apply_layer(self, name: str, states: Matrix) -> Matrix:
        attended = self._apply_attention(f"{name}.attention.self", states)
        states = states + self._apply_linear(f"{name}.attention.output.dense", attended)
        states = self._apply_layer_norm(f"{name}.attention.output.LayerNorm", states)
        expanded = self._apply_linear(f"{name}.intermediate.dense", states)
        for start in range(0, len(expanded), GELU_BLOCK_ROWS):
            _apply_gelu_in_place(expanded[start : start + GELU_BLOCK_ROWS])
        states = states + self._apply_linear(f"{name}.output.dense", expanded)
        return self._apply_layer_norm(f"{name}.output.LayerNorm", states)

    def _apply_attention(self, name: str, states: Matrix) -> Matrix:
        shape = (len(states), self._config["num_attention_heads"], -1)
        queries, keys, values = (
            self._apply_linear(f"{name}.{projection}", states).reshape(shape).swapaxes(0, 1)
            for projection in ("query", "key", "value")
        )
        scores = queries / math.sqrt(queries.shape[-1]) @ keys.mT
        scores -= scores.max(axis=-1, keepdims=True)
        np.exp(scores, out=scores)
        attended: Matrix = scores @ values / scores.sum(axis=-1, keepdims=True)
        return attended.swapaxes(0, 1).reshape(states.shape)

    def _apply_linear(self, name: str, states: Matrix) -> Matrix:
        return np.asarray(states @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"])

    def _apply_layer_norm(self, name: str, states: Matrix) -> Matrix:
        states = states - states.mean(axis=-1, keepdims=True)
        states /= np.sqrt(np.square(states).mean(axis=-1, keepdims=True) + self._config["layer_norm_eps"])
        return states * self._weights[f"{name}.weight"] + self._weights[f"{name}.bias"]


def _load_tokenizer(path: Path, max_length: int) -> Any:
    definition = json.loads(path.read_bytes())
    definition["padding"], definition["truncation"]["max_length"] = None, max_length
    tokenizer: Any = Tokenizer.from_str(json.dumps(definition))
    # Version 1 of tokenizers needs compilation, and transformers, in the [train] extra, requires version 0.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def _apply_gelu_in_place(inputs: Matrix) -> None:
    """Compute the exact GELU, max(x, 0) - |x| erfc(|x| / √2) / 2. NumPy has no error function."""
    magnitudes = np.abs(inputs)
    t = 1 / (1 + ERFC_SCALE / math.sqrt(2) * magnitudes)
    tails = np.zeros_like(t)
    for coefficient in ERFC_COEFFICIENTS:
        tails += coefficient / 2
        tails *= t
    inputs[:] = np.maximum(inputs, 0) - magnitudes * tails * np.exp(np.square(inputs) * -0.5)
