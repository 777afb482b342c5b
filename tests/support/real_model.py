"""The small pretrained model that the tests run."""

from importlib.util import find_spec

import pytest

SMALL_REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL_MODEL = f"hf:{SMALL_REPOSITORY}"

needs_llama = pytest.mark.skipif(not find_spec("llama_cpp"), reason="needs the [local] extra")
