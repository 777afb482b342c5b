"""A disk cache of the KV state of static prefixes, so that a new process skips their prefill.

Only static prefixes are saved, so no user text reaches the disk.
"""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from zipfile import ZipFile

from antmoot.backends.embedded.bindings import LLAMA_CPP_VERSION
from antmoot.backends.embedded.weights import Weights
from antmoot.backends.hub import hub
from antmoot.core.files import write_atomically

MAX_CACHE_FILES = 16


class DiskPrefixCache:
    """A `PrefixStore` with one file per prefix and adapter. An unreadable file is a cache miss."""

    def __init__(self, weights: Weights, kv_cache_tokens: int) -> None:
        # Hub weights can change under one identity, and some models scale positions by the context size.
        modified_ns = weights.path.stat().st_mtime_ns
        self._model_key = (LLAMA_CPP_VERSION, weights.identity, modified_ns, kv_cache_tokens)

    def load_state(self, tokens: Sequence[int], adapter_id: str) -> bytes | None:
        try:
            # Zip provides a checksum: llama.cpp does not detect corrupt values.
            with ZipFile(path := self._get_path(tokens, adapter_id)) as archive:
                state = archive.read("state")
        except Exception:  # zipfile raises many exception types for a corrupt file.
            return None
        with suppress(OSError):
            path.touch()
        return state

    def save_state(self, tokens: Sequence[int], adapter_id: str, state: bytes) -> None:
        """Write `state`, and delete the least recently used files beyond `MAX_CACHE_FILES`."""
        with suppress(OSError, ValueError):  # The hub client raises ValueError if mkdir fails.
            path = self._get_path(tokens, adapter_id)
            with write_atomically(path) as temporary_path, ZipFile(temporary_path, "w") as archive:
                archive.writestr("state", state)
            for stale_path in sorted(path.parent.glob("*.zip"), key=os.path.getmtime)[:-MAX_CACHE_FILES]:
                stale_path.unlink()

    def _get_path(self, tokens: Sequence[int], adapter_id: str) -> Path:
        key = hashlib.sha256(repr((self._model_key, adapter_id, tokens)).encode()).hexdigest()[:24]
        return hub.cached_assets_path("antmoot", "preambles", "1") / f"{key}.zip"
