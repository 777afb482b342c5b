"""Converts a peft LoRA adapter to GGUF, and loads it into llama.cpp."""

import hashlib
import json
import math
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gguf
import numpy as np
from safetensors import SafetensorError, safe_open

from antmoot.backends.embedded.bindings import LlamaContext
from antmoot.backends.embedded.convert import permute_rope_rows
from antmoot.backends.embedded.sources import ADAPTER_WEIGHTS_FILE, read_adapter_config
from antmoot.core.errors import InputError

LORA_TENSOR_NAME = re.compile(r"base_model\.model\.(model\.layers\.\d+\..+)\.lora_([AB])\.weight")
UNSUPPORTED_OPTIONS = re.compile(
    r"use_(?!rslora)\w+|\w+_config|alpha_pattern|layer_replication|target_parameters|alora_\w+"
)
"""The peft options under which an adapter is not just a scaled product added to the base weights."""


def load_adapter(llama: LlamaContext, path: Path) -> str:
    """Load the adapter at `path`. Return its id, a hash of its content that does not depend on `path`."""
    if path.suffix == ".gguf" and path.is_file():
        with path.open("rb") as file:
            adapter_id = hashlib.file_digest(file, "sha256").hexdigest()[:24]
        llama.add_adapter(adapter_id, path, str(path))
        return adapter_id
    config = read_adapter_config(path)
    if llama.get_metadata("general.architecture") != "llama":
        raise InputError(
            f"adapters are converted only for Llama-family models: convert {path} with llama.cpp's "
            "convert_lora_to_gguf.py, and set `adapter` to the .gguf file"
        )
    display_name = f"{path} (trained on {config.get('base_model_name_or_path')})"
    try:
        lora_tensors = _read_lora_tensors(path, config, llama)
    except InputError:
        raise
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"the adapter {display_name} is damaged, or is for another model: {error!r}"
        ) from error
    digest = hashlib.sha256(json.dumps({key: array.shape for key, array in lora_tensors.items()}).encode())
    for array in lora_tensors.values():
        digest.update(array.tobytes())
    adapter_id = digest.hexdigest()[:24]
    with TemporaryDirectory() as temporary_directory:
        llama.add_adapter(
            adapter_id, _write_gguf(lora_tensors, Path(temporary_directory) / "adapter.gguf"), display_name
        )
    return adapter_id


def _read_lora_tensors(directory: Path, config: dict[str, Any], llama: LlamaContext) -> dict[str, np.ndarray]:
    """Return the A and B matrices by GGUF name, with peft's scale folded into B."""
    _validate_lora_config(directory, config)
    gguf_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, int(llama.get_metadata("llama.block_count")))
    head_dim = int(llama.get_metadata("llama.rope.dimension_count"))
    lora_tensors = {}
    with safe_open(directory / ADAPTER_WEIGHTS_FILE, "numpy") as tensors:
        for key in sorted(tensors.keys()):
            if not (match := LORA_TENSOR_NAME.fullmatch(key)):
                raise InputError(
                    f"the embedded engine supports only LoRA tensors of layers, but {directory} has {key}"
                )
            name = f"{gguf_names[match[1]]}.weight.lora_{match[2].lower()}"
            array = tensors.get_tensor(key).astype(np.float32)
            if match[2] == "B":
                rank = array.shape[-1]
                scale = config["lora_alpha"] / (math.sqrt(rank) if config.get("use_rslora") else rank)
                array = permute_rope_rows(name, array * scale, head_dim)
            lora_tensors[name] = array
    if not lora_tensors or not all(np.isfinite(array).all() for array in lora_tensors.values()):
        raise InputError(f"the adapter {directory} is damaged: its weights are missing or not finite")
    return lora_tensors


def _validate_lora_config(directory: Path, config: dict[str, Any]) -> None:
    unsupported_keys = [key for key, value in config.items() if value and UNSUPPORTED_OPTIONS.fullmatch(key)]
    # PiSSA and similar initializations modify the base weights before training.
    if config.get("init_lora_weights", True) not in (True, False, "gaussian"):
        unsupported_keys.append("init_lora_weights")
    if config.get("peft_type") != "LORA":
        unsupported_keys.append(f"peft_type={config.get('peft_type')}")
    if unsupported_keys:
        raise InputError(
            f"the embedded engine supports only standard LoRA, but {directory} sets {unsupported_keys[0]}"
        )


def _write_gguf(lora_tensors: dict[str, np.ndarray], target: Path) -> Path:
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, 0)  # 0 disables llama.cpp's scaling.
    for name, array in lora_tensors.items():
        writer.add_tensor(name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target
