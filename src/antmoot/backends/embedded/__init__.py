"""In-process models: a continuous-batching scheduler over llama.cpp, with a shared prefix cache."""

import os
from pathlib import Path

from antmoot.backends.embedded.sources import ADAPTER_CONFIG_FILE, resolve_base_and_adapter
from antmoot.backends.embedded.static_prefix import StaticPrompts
from antmoot.core.errors import require_extra
from antmoot.core.ports import Model
from antmoot.core.usage import Price

__all__ = ["DEFAULT_MODEL", "StaticPrompts", "is_embedded", "open_embedded"]

DEFAULT_MODEL = "hf:HuggingFaceTB/SmolLM3-3B"


def is_embedded(source: str) -> bool:
    """Return whether `source` names weights to load in this process, and not a server's model."""
    path = Path(source)
    has_path_syntax = source.startswith(("hf:", ".", "~")) or path.suffix == ".gguf" or path.is_absolute()
    return has_path_syntax or any((path / name).is_file() for name in ("config.json", ADAPTER_CONFIG_FILE))


async def open_embedded(
    source: str,
    *,
    adapter: str | Path | None = None,
    name: str | None = None,
    price: Price | None = None,
    context: int | None = None,
    threads: int | None = None,
    gpu_layers: int | None = None,
    share: bool = True,
    static_prompts: StaticPrompts | None = None,
) -> Model:
    """Load a model in this process, after downloading and converting it if it is not cached.

    Args:
        source: `hf:OWNER/REPO[:QUANT]`, a GGUF file, a model directory or an adapter directory.
        adapter: A LoRA adapter, as a peft directory or a GGUF file.
        name: The model's display name. Defaults to `source`.
        price: The price used to compute the cost of each call.
        context: The size of the KV cache, in tokens. Defaults to 32,768 on a GPU. On a CPU, it starts at
            8,192, and grows up to 32,768 for a long prompt.
        threads: The number of CPU threads. Defaults to the number of physical cores.
        gpu_layers: The number of layers to offload to the GPU. Defaults to all.
        share: Whether requests reuse one another's cached prefixes.
        static_prompts: Builds the built-in prompts for a question text. The KV state of the tokens that
            precede that text is cached on disk. If None, nothing is cached on disk.

    Raises:
        InputError: The source or the adapter is missing or unsupported.
        AntmootError: The download, the conversion or the load failed.
    """
    # With OpenMP's default spin count, any other load on the same cores stalls the model.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    with require_extra("local", "embedded models (the default, unless -m names a server's model)"):
        from antmoot.backends.embedded.bindings import LlamaConfig
        from antmoot.backends.embedded.model import EmbeddedModel

    base_source, adapter_path = resolve_base_and_adapter(source, adapter)
    return await EmbeddedModel.open(
        base_source,
        adapter_path,
        LlamaConfig(context, threads, gpu_layers, share),
        name=name or source,
        price=price,
        static_prompts=static_prompts,
    )
