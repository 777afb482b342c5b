"""The error messages for a model that llama.cpp cannot load."""

import pytest

from antmoot.backends.embedded import open_embedded
from antmoot.core.errors import FatalError

OUT_OF_MEMORY_LOG = b"alloc_buffer: allocating 1160.00 MiB on device 0: cudaMalloc failed: out of memory\n"


@pytest.mark.parametrize(
    ("function_name", "log_line", "message"),
    [
        (
            "llama_model_load_from_file",
            OUT_OF_MEMORY_LOG,
            "not enough GPU memory.*1160.00 MiB.*lower gpu_layers",
        ),
        ("llama_init_from_model", OUT_OF_MEMORY_LOG, "not enough GPU memory.*lower context or gpu_layers"),
        ("llama_model_load_from_file", b"gguf_init: invalid magic\n", "damaged.*: invalid magic"),
    ],
)
async def test_load_error_distinguishes_gpu_memory_from_a_damaged_file(
    tiny, monkeypatch, function_name, log_line, message
):
    from antmoot.backends.embedded import bindings

    monkeypatch.setattr(
        bindings.llama_cpp,
        function_name,
        lambda *_: bindings._handle_log_message(bindings._ERROR_LEVEL, log_line, None),
    )
    with pytest.raises(FatalError, match=message):
        await open_embedded(f"{tiny}:F16")
