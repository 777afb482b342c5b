"""Wrappers for llama.cpp's C API. No other module calls it."""

import ctypes
import os
import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import joblib
import llama_cpp
import numpy as np
from llguidance import LLTokenizer
from llguidance.llamacpp import lltokenizer_from_vocab
from numpy.typing import NDArray

from antmoot.backends.embedded.sampling import SamplingParameters
from antmoot.backends.embedded.scheduler import ScheduledChunk
from antmoot.core.errors import AntmootError, FatalError, InputError

LLAMA_CPP_VERSION = llama_cpp.__version__
SMALL_CONTEXT_TOKENS = 8192
LARGE_CONTEXT_TOKENS = 32768
"""The default context on a GPU. On a CPU, the default context grows up to this size for a long prompt."""
MIN_REPLY_TOKENS = 2048
"""The default context grows if it would leave fewer tokens after a prompt."""
SHARED_SLOT_COUNT = 256
"""The maximum number of sequences that llama.cpp supports."""
UNSHARED_SLOT_COUNT = 8

QUANTIZATIONS = {
    "F16": llama_cpp.LLAMA_FTYPE_MOSTLY_F16,
    "Q8_0": llama_cpp.LLAMA_FTYPE_MOSTLY_Q8_0,
    "Q6_K": llama_cpp.LLAMA_FTYPE_MOSTLY_Q6_K,
    "Q5_K_M": llama_cpp.LLAMA_FTYPE_MOSTLY_Q5_K_M,
    "Q4_K_M": llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_K_M,
    "Q4_K_S": llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_K_S,
    "IQ4_NL": llama_cpp.LLAMA_FTYPE_MOSTLY_IQ4_NL,
    "Q4_0": llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0,
}


@dataclass(frozen=True)
class LlamaConfig:
    """The settings of a loaded model. `open_embedded` documents them."""

    context: int | None = None
    threads: int | None = None
    gpu_layers: int | None = None
    share: bool = True


class _LogState(threading.local):
    """Per-thread log capture. llama.cpp reports errors and progress only through its log callback."""

    first_error = ""
    listener: Callable[[str], None] | None = None

    def pop_error(self) -> str:
        """Return and clear the first error message, without the name of the function that logged it."""
        error, self.first_error = self.first_error, ""
        return re.sub(r"^\w+: ", "", " ".join(error.split())) or "no error was logged"


_log_state = _LogState()
_ERROR_LEVEL = 4


def _handle_log_message(level: int, text: bytes, _: Any) -> None:
    line = text.decode(errors="replace")
    if level == _ERROR_LEVEL and not _log_state.first_error:
        _log_state.first_error = line
    if _log_state.listener:
        _log_state.listener(line)


# This reference prevents the garbage collection of the callback.
_log_callback = llama_cpp.llama_log_callback(_handle_log_message)
llama_cpp.llama_log_set(_log_callback, ctypes.c_void_p())
llama_cpp.llama_backend_init()


def quantize(source: Path, target: Path, quantization: str, on_tensor: Callable[[], object]) -> None:
    """Quantize the GGUF file `source` into `target`, calling `on_tensor` once per tensor."""

    def report_progress(line: str) -> None:
        if re.match(r"\[ *\d+/ *\d+\]", line):
            on_tensor()

    params = llama_cpp.llama_model_quantize_default_params()
    params.ftype = QUANTIZATIONS[quantization]
    _log_state.listener = report_progress
    status = llama_cpp.llama_model_quantize(os.fsencode(source), os.fsencode(target), ctypes.pointer(params))
    _log_state.listener = None
    if status:
        raise AntmootError(f"could not quantize the model to {quantization}: {_log_state.pop_error()}")


class Vocabulary:
    """A model's tokenizer. It is thread-safe, and valid while the model is loaded."""

    def __init__(self, model: Any) -> None:
        self._vocab: Any = llama_cpp.llama_model_get_vocab(model)
        self.size: int = llama_cpp.llama_vocab_n_tokens(self._vocab)
        self.bos: int = llama_cpp.llama_vocab_bos(self._vocab)
        self.eos: int = llama_cpp.llama_vocab_eos(self._vocab)
        self.chat_template: str = (llama_cpp.llama_model_chat_template(model, None) or b"").decode()
        # Without metadata, llama.cpp assumes a BOS token for Llama 3's BPE tokenizer, which SmolLM3 uses
        # without one. The template is then the authority, as in transformers.
        template_decides_bos = (
            self.chat_template
            and llama_cpp.llama_vocab_type(self._vocab) == llama_cpp.LLAMA_VOCAB_TYPE_BPE
            and not _read_metadata(model, "tokenizer.ggml.add_bos_token")
        )
        self.adds_bos = llama_cpp.llama_vocab_get_add_bos(self._vocab) and not template_decides_bos
        self._pieces: dict[int, bytes] = {}
        self._is_end_token = cache(partial(llama_cpp.llama_vocab_is_eog, self._vocab))
        self.control_token_texts = [
            self.get_token_text(token)
            for token in range(self.size)
            if llama_cpp.llama_vocab_is_control(self._vocab, token)
        ]

    def get_token_text(self, token: int) -> str:
        return (
            llama_cpp.llama_vocab_get_text(self._vocab, token).decode(errors="replace") if token >= 0 else ""
        )

    def tokenize(self, text: str, *, parse_special: bool = False) -> list[int]:
        """Tokenize `text`. Control tokens in it are recognized only if `parse_special` is True."""
        data = text.encode()
        tokens = (llama_cpp.llama_token * (len(data) + 4))()
        count = llama_cpp.llama_tokenize(
            self._vocab, data, len(data), tokens, len(tokens), False, parse_special
        )
        return list(tokens[:count])

    def detokenize(self, token: int) -> bytes:
        """Return the bytes of `token`. A control token has none."""
        if token not in self._pieces:
            buffer = ctypes.create_string_buffer(1024)
            length = llama_cpp.llama_token_to_piece(self._vocab, token, buffer, len(buffer), 0, False)
            self._pieces[token] = buffer.raw[:length]
        return self._pieces[token]

    def is_end_token(self, token: int) -> bool:
        return bool(self._is_end_token(token))

    def create_grammar_tokenizer(self) -> LLTokenizer:
        """Index the vocabulary for llguidance, which takes about a second."""
        end_tokens = [token for token in range(self.size) if llama_cpp.llama_vocab_is_eog(self._vocab, token)]
        return lltokenizer_from_vocab(self._vocab, eos_token=end_tokens)


class LlamaContext:
    """A loaded model and its KV cache, which implements `KVCache`. It is not thread-safe."""

    def __init__(self, path: Path, config: LlamaConfig) -> None:
        model_params = llama_cpp.llama_model_default_params()
        model_params.n_gpu_layers = -1 if config.gpu_layers is None else config.gpu_layers
        # The CPU kernels repack the weights, so with mmap they would be in memory twice.
        model_params.load_mode = llama_cpp.LLAMA_LOAD_MODE_NONE
        self._model: Any = llama_cpp.llama_model_load_from_file(os.fsencode(path), model_params)
        if not self._model:
            raise _build_load_error(path, f"{path} is damaged or is not a GGUF model", "gpu_layers")
        self.supports_prefix_sharing = config.share and not (
            llama_cpp.llama_model_is_recurrent(self._model)
            or llama_cpp.llama_model_is_hybrid(self._model)
            or llama_cpp.llama_model_n_swa(self._model)
        )
        self.slot_count = SHARED_SLOT_COUNT if self.supports_prefix_sharing else UNSHARED_SLOT_COUNT
        self.uses_gpu: bool = llama_cpp.llama_supports_gpu_offload() and config.gpu_layers != 0
        # A step cannot be interrupted, so on a CPU the batch is sized to take one or two seconds.
        self.max_batch_tokens = 1024 if self.uses_gpu else 128
        self.trained_context_tokens: int = llama_cpp.llama_model_n_ctx_train(self._model)
        self._config, self._outputs_hidden_states = config, False
        # A GPU with too little memory for the large context gets the small one.
        default_sizes = [LARGE_CONTEXT_TOKENS] * self.uses_gpu + [SMALL_CONTEXT_TOKENS]
        sizes = (
            [config.context]
            if config.context
            else [min(size, self.trained_context_tokens) for size in default_sizes]
        )
        if not any(map(self._create_context, sizes)):
            llama_cpp.llama_model_free(self._model)
            raise _build_load_error(path, f"could not create a context for {path}", "context or gpu_layers")
        self._initial_context_tokens = self.kv_cache_tokens
        self.vocabulary = Vocabulary(self._model)
        self._batch: Any = llama_cpp.llama_batch_init(self.max_batch_tokens, 0, 1)
        self._adapters: dict[str, Any] = {}
        self.hidden_size: int = llama_cpp.llama_model_n_embd(self._model)
        self.recommended_sampling = self._read_recommended_sampling()

    def select_context_size(self, prompt_length: int) -> int:
        """Return the context size for a prompt, which depends on no other request. It is thread-safe."""
        size = self._initial_context_tokens
        while not self._config.context and size < min(prompt_length + MIN_REPLY_TOKENS, LARGE_CONTEXT_TOKENS):
            size *= 2
        return min(size, self.trained_context_tokens)

    def resize_context(self, size: int) -> None:
        """Replace the KV cache with an empty one of `size` tokens, or of the current size if that fails."""
        llama_cpp.llama_free(self._context)
        if not any(map(self._create_context, (size, self.kv_cache_tokens))):
            raise FatalError(f"could not recreate the model's context: {_log_state.pop_error()}")

    def _create_context(self, size: int) -> bool:
        params = llama_cpp.llama_context_default_params()
        # llama.cpp aborts unless n_ctx and n_batch are both at least n_seq_max.
        params.n_ctx = max(size, self.slot_count)
        params.n_batch, params.n_ubatch = max(self.max_batch_tokens, self.slot_count), self.max_batch_tokens
        params.n_seq_max = self.slot_count
        params.n_threads = params.n_threads_batch = self._config.threads or count_physical_cores()
        params.kv_unified = True
        params.pooling_type = llama_cpp.LLAMA_POOLING_TYPE_NONE
        _log_state.first_error = ""
        self._context: Any = llama_cpp.llama_init_from_model(self._model, params)
        if not self._context:
            return False
        llama_cpp.llama_set_embeddings(self._context, self._outputs_hidden_states)
        self.kv_cache_tokens: int = llama_cpp.llama_n_ctx(self._context)
        self._memory: Any = llama_cpp.llama_get_memory(self._context)
        self._active_adapter_id = ""
        return True

    def _read_recommended_sampling(self) -> SamplingParameters:
        def read_parameter(name: str, default: float) -> float:
            value = float(self.get_metadata(f"general.sampling.{name}") or 0)
            return value if value > 0 else default

        defaults = SamplingParameters()
        return SamplingParameters(
            read_parameter("temp", defaults.temperature),
            min(read_parameter("top_p", defaults.top_p), 1),
            int(read_parameter("top_k", defaults.top_k)),
        )

    def enable_hidden_states(self) -> None:
        """Output the last layer's hidden states from the next batch on.

        This slows a prefill, because llama.cpp then outputs every token of a batch. It is never disabled,
        because each switch reallocates the compute buffers.
        """
        self._outputs_hidden_states = True
        llama_cpp.llama_set_embeddings(self._context, True)

    def get_metadata(self, key: str) -> str:
        return _read_metadata(self._model, key)

    def add_adapter(self, adapter_id: str, path: Path, display_name: str) -> None:
        """Read a GGUF LoRA adapter into memory, unless it is loaded. It is freed with the model."""
        adapter = self._adapters.get(adapter_id) or llama_cpp.llama_adapter_lora_init(
            self._model, os.fsencode(path)
        )
        if not adapter:
            raise InputError(
                f"the adapter {display_name} is damaged, or is for another model: {_log_state.pop_error()}"
            )
        self._adapters[adapter_id] = adapter

    def copy_prefix(self, source_slot: int, target_slot: int, length: int) -> None:
        llama_cpp.llama_memory_seq_cp(self._memory, source_slot, target_slot, 0, length)

    def clear_slot(self, slot: int) -> None:
        llama_cpp.llama_memory_seq_rm(self._memory, slot, -1, -1)

    def export_state(self, slot: int) -> bytes:
        buffer = (ctypes.c_uint8 * llama_cpp.llama_state_seq_get_size(self._context, slot))()
        llama_cpp.llama_state_seq_get_data(self._context, buffer, len(buffer), slot)
        return bytes(buffer)

    def import_state(self, slot: int, state: bytes) -> bool:
        buffer: Any = ctypes.cast(ctypes.c_char_p(state), ctypes.POINTER(ctypes.c_uint8))
        byte_count = llama_cpp.llama_state_seq_set_data(self._context, buffer, len(state), slot)
        if not byte_count:
            _log_state.first_error = ""
            self.clear_slot(slot)
        return bool(byte_count)

    def decode_batch(self, chunks: Sequence[ScheduledChunk], adapter_id: str = "") -> bool:
        if adapter_id != self._active_adapter_id:
            self._activate_adapter(adapter_id)
        batch, row = self._batch, 0
        # Each access to a field of the batch builds a ctypes pointer.
        tokens, positions, has_output = batch.token, batch.pos, batch.logits
        slot_counts, slots = batch.n_seq_id, batch.seq_id
        for chunk in chunks:
            for position, token in enumerate(chunk.tokens, chunk.start_position):
                tokens[row], positions[row], has_output[row] = token, position, self._outputs_hidden_states
                slot_counts[row], slots[row][0] = 1, chunk.slot
                row += 1
            has_output[row - 1] = chunk.needs_logits or self._outputs_hidden_states
        batch.n_tokens = row
        status = llama_cpp.llama_decode(self._context, batch)
        if status not in (0, 1):  # 1 means that the KV cache is full.
            raise FatalError(f"llama.cpp could not run the model: {_log_state.pop_error()}")
        return bool(status == 0)

    def _activate_adapter(self, adapter_id: str) -> None:
        adapters = [self._adapters[adapter_id]] if adapter_id else []
        pointers, scales = (llama_cpp.llama_adapter_lora_p_ctypes * 1)(*adapters), (ctypes.c_float * 1)(1.0)
        if llama_cpp.llama_set_adapters_lora(self._context, pointers, len(adapters), scales):
            raise FatalError(f"llama.cpp could not apply an adapter: {_log_state.pop_error()}")
        self._active_adapter_id = adapter_id

    def get_logits(self, row: int) -> NDArray[np.float32]:
        """Return a view of the logits in `row`, valid until the next `decode_batch`."""
        return _view_floats(llama_cpp.llama_get_logits_ith(self._context, row), self.vocabulary.size)

    def get_hidden_state(self, row: int) -> NDArray[np.float32]:
        """Return a view of the hidden state that produced `get_logits(row)`. See `enable_hidden_states`."""
        return _view_floats(llama_cpp.llama_get_embeddings_ith(self._context, row), self.hidden_size)

    def close(self) -> None:
        llama_cpp.llama_batch_free(self._batch)
        llama_cpp.llama_free(self._context)
        llama_cpp.llama_model_free(self._model)


def _read_metadata(model: Any, key: str) -> str:
    buffer = ctypes.create_string_buffer(256)
    llama_cpp.llama_model_meta_val_str(model, key.encode(), buffer, len(buffer))
    return buffer.value.decode(errors="replace")


def _view_floats(pointer: Any, count: int) -> NDArray[np.float32]:
    if not pointer:
        raise FatalError(f"llama.cpp returned no output for a token: {_log_state.pop_error()}")
    return np.frombuffer(
        (ctypes.c_float * count).from_address(ctypes.addressof(pointer.contents)), np.float32
    )


def _build_load_error(path: Path, summary: str, setting_names: str) -> FatalError:
    cause = _log_state.pop_error()
    if "cudaMalloc failed: out of memory" in cause:
        return FatalError(
            f"not enough GPU memory for {path} ({cause}): lower {setting_names} in its config entry"
        )
    return FatalError(f"{summary}: {cause}")


def count_physical_cores() -> int:
    """Return the default thread count. llama.cpp's threads synchronize, so more would be much slower."""
    return int(joblib.cpu_count(only_physical_cores=True))
