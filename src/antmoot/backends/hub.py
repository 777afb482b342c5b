"""The Hugging Face hub client, with its timeouts clamped. Import it from here for every download."""

import huggingface_hub as hub
from huggingface_hub import constants

__all__ = ["hub"]

MAX_TIMEOUT_SECONDS = (2**31 - 1) // 1000
"""About 24 days. With a larger value, which users set to disable the timeout, every connection fails."""

constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, MAX_TIMEOUT_SECONDS)
