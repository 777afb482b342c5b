"""Sentence embeddings, from a small local model or from a server."""

import asyncio
from collections import OrderedDict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from pydantic import BaseModel, FiniteFloat

from antmoot.backends.remote import Endpoint
from antmoot.backends.remote.replicas import Replicas
from antmoot.core.blocking import run_in_daemon_thread
from antmoot.core.errors import FatalError, ModelError
from antmoot.core.retries import RetryPolicy

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from antmoot.backends.bert import BertEncoder
    from antmoot.core.ports import Vectors

DEFAULT_EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
DIMENSIONS = 384
MODEL_FILES = ("config.json", "tokenizer.json", "model.safetensors")
MAX_TEXT_LENGTH = 4000
"""In characters. The local model reads at most 512 tokens."""
MAX_CACHED_TEXTS = 4096
BATCH_SIZE = 32
REQUEST_TIMEOUT_SECONDS = 120.0


class Encoder(Protocol):
    """Computes one unnormalized embedding for each text."""

    async def encode(self, texts: Sequence[str]) -> ArrayLike: ...

    async def aclose(self) -> None: ...


class CachingEmbedder:
    """An `Embedder` that normalizes the vectors of `encoder`, with an LRU cache of `max_size` texts."""

    def __init__(self, encoder: Encoder, max_size: int = MAX_CACHED_TEXTS) -> None:
        self._encoder, self._max_size = encoder, max_size
        self._cache: OrderedDict[str, Vectors] = OrderedDict()
        self._lock = asyncio.Lock()

    async def embed(self, texts: Sequence[str]) -> Vectors:
        import numpy as np

        # Servers reject an empty string.
        texts = [text[:MAX_TEXT_LENGTH] or " " for text in texts]
        vectors: dict[str, Vectors] = {}
        unique_texts = list(dict.fromkeys(texts))
        for start in range(0, len(unique_texts), BATCH_SIZE):
            vectors |= await self._embed_batch(unique_texts[start : start + BATCH_SIZE])
        return np.stack([vectors[text] for text in texts]) if texts else np.empty((0, DIMENSIONS), np.float32)

    async def aclose(self) -> None:
        await self._encoder.aclose()

    async def _embed_batch(self, texts: Sequence[str]) -> dict[str, Vectors]:
        import numpy as np

        # The lock ensures that concurrent requests for the same text encode it once.
        async with self._lock:
            if uncached_texts := [text for text in texts if text not in self._cache]:
                rows = np.asarray(await self._encoder.encode(uncached_texts), np.float32)
                for text, row in zip(uncached_texts, rows, strict=True):
                    self._cache[text] = row / (np.linalg.norm(row) or 1)
            vectors = {text: self._cache.pop(text) for text in texts}
            self._cache.update(vectors)
            while len(self._cache) > self._max_size:
                self._cache.popitem(last=False)
            return vectors


class LocalEncoder:
    """Runs `DEFAULT_EMBEDDING_MODEL` on the CPU. The model is downloaded on first use."""

    def __init__(self) -> None:
        self._model_directory: Path | None = None

    async def encode(self, texts: Sequence[str]) -> ArrayLike:
        directory = self._model_directory = self._model_directory or await _fetch_model()
        return await asyncio.to_thread(lambda: list(map(_load_model(directory).encode, texts)))

    async def aclose(self) -> None:
        """Do nothing: the model stays loaded for the next engine in this process."""


class _EmbeddingItem(BaseModel, defer_build=True):
    index: int = 0
    embedding: list[FiniteFloat]


class _EmbeddingResponse(BaseModel, defer_build=True):
    data: list[_EmbeddingItem]


class RemoteEncoder:
    """Calls the `/embeddings` route of an OpenAI-compatible server, or of several replicas."""

    def __init__(self, endpoints: Endpoint | Sequence[Endpoint], model_name: str) -> None:
        self._endpoints = [endpoints] if isinstance(endpoints, Endpoint) else endpoints
        self._model_name = model_name
        self._replicas: Replicas | None = None

    async def encode(self, texts: Sequence[str]) -> ArrayLike:
        return await RetryPolicy().call(lambda: self._send_request(texts))

    async def aclose(self) -> None:
        if self._replicas:
            await self._replicas.aclose()

    async def _send_request(self, texts: Sequence[str]) -> ArrayLike:
        self._replicas = self._replicas or Replicas(self._endpoints)
        body = {"model": self._model_name, "input": texts}
        async with self._replicas.acquire_connection() as connection:
            rows = (
                await connection.send_request(
                    "/embeddings", body, _EmbeddingResponse, seconds=REQUEST_TIMEOUT_SECONDS
                )
            ).data
        dimensions = {len(row.embedding) for row in rows}
        if len(rows) != len(texts) or len(dimensions) != 1 or 0 in dimensions:
            raise ModelError(
                f"{connection.endpoint.url} did not send one embedding for each text: "
                f"got {len(rows)} for {len(texts)} texts, with dimensions {sorted(dimensions)}"
            )
        return [row.embedding for row in sorted(rows, key=lambda row: row.index)]


async def _fetch_model() -> Path:
    try:
        return await asyncio.wrap_future(run_in_daemon_thread(_download_model))
    except Exception as error:
        raise FatalError(
            f"cannot fetch the embedding model {DEFAULT_EMBEDDING_MODEL} from Hugging Face "
            f"({type(error).__name__}): check the connection, or set a server under [embeddings] in a config"
        ) from error


def _download_model() -> Path:
    """Return the model's directory in the hub cache, downloading any missing files."""
    from huggingface_hub.utils.tqdm import disable_progress_bars

    from antmoot.backends.hub import hub

    paths = [hub.try_to_load_from_cache(DEFAULT_EMBEDDING_MODEL, name) for name in MODEL_FILES]
    if not all(isinstance(path, str) for path in paths):
        # Without a network this fails immediately, whereas a download logs retries for 30 seconds.
        hub.get_hf_file_metadata(
            hub.hf_hub_url(DEFAULT_EMBEDDING_MODEL, MODEL_FILES[0]), timeout=hub.constants.HF_HUB_ETAG_TIMEOUT
        )
        with disable_progress_bars():
            paths = [hub.hf_hub_download(DEFAULT_EMBEDDING_MODEL, name) for name in MODEL_FILES]
    return Path(str(paths[0])).parent


@cache
def _load_model(directory: Path) -> BertEncoder:
    from antmoot.backends.bert import BertEncoder

    try:
        return BertEncoder(directory)
    except Exception as error:
        raise FatalError(
            f"cannot load the embedding model ({type(error).__name__}): "
            f"delete {directory.parents[1]} to fetch it again"
        ) from error
