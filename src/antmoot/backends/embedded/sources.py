"""Parsing of model sources and adapter directories. This module does not import llama.cpp."""

import json
import os
import re
from pathlib import Path
from typing import Any

from antmoot.core.errors import InputError

ADAPTER_CONFIG_FILE, ADAPTER_WEIGHTS_FILE = "adapter_config.json", "adapter_model.safetensors"
"""The file names that peft uses for an adapter."""


def read_adapter_config(directory: Path) -> dict[str, Any]:
    """Return the peft config of the adapter in `directory`, after checking that both its files exist."""
    for name in (ADAPTER_CONFIG_FILE, ADAPTER_WEIGHTS_FILE):
        if not (directory / name).is_file():
            raise InputError(f"there is no adapter at {directory}: it has no {name}")
    try:
        return dict(json.loads((directory / ADAPTER_CONFIG_FILE).read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{directory / ADAPTER_CONFIG_FILE} is damaged: {error}") from error


def resolve_base_and_adapter(source: str, adapter: str | Path | None) -> tuple[str, Path | None]:
    """Return the base model's source and the adapter's path.

    If `source` is an adapter directory, the base model is read from its config.
    """
    directory = expand_user(source)
    if not (directory / ADAPTER_CONFIG_FILE).is_file() or (directory / "config.json").is_file():
        return source, None if adapter is None else expand_user(adapter)
    if adapter is not None:
        raise InputError(f"{source} is an adapter, and so is {adapter}: set `model` to a base model")
    base = read_adapter_config(directory).get("base_model_name_or_path")
    if not base or not isinstance(base, str):
        raise InputError(f"{source} has no `base_model_name_or_path`: set `model` and `adapter` in a config")
    return base if Path(base).is_absolute() or Path(base).is_dir() else f"hf:{base}", directory


def split_quantization(source: str) -> tuple[str, str | None]:
    """Split `LOCATION[:QUANT]` into the location and the upper-case quantization, or None."""
    match = re.fullmatch(r"(.{3,}):(\w+)", source)
    return (match[1], match[2].upper()) if match else (source, None)


def expand_user(path: str | Path) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path.expanduser raises for an unknown user
