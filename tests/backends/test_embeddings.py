"""The embedding cache, and the local and remote encoders."""

import asyncio
import os

import huggingface_hub
import numpy as np
import pytest

from antmoot.backends import embeddings
from antmoot.backends.embeddings import CachingEmbedder
from antmoot.backends.factory import ModelSource, open_embedder
from antmoot.core.errors import FatalError, ModelError
from tests.support.scripted import reply_in_sequence
from tests.support.server import Raw, Server, error_response

ONNX_RUNTIME_COMPONENTS = [
    [-0.02144733, 0.01811127, 0.01348996, 0.08419758],
    [0.04651864, 0.06393104, 0.0224195, 0.00355659],
]
"""The first components that ONNX Runtime computes for two texts. Stored gates were fitted to such vectors."""


class LengthEncoder:
    def __init__(self):
        self.encoded_texts = []

    async def encode(self, texts):
        self.encoded_texts += texts
        await asyncio.sleep(0)
        return [[len(text), 4] for text in texts]


def open_remote_embedder(server):
    return open_embedder(ModelSource(model="embed", base_url=server.url))


async def test_embedder_encodes_each_text_once_and_normalizes():
    embedder = CachingEmbedder(encoder := LengthEncoder())
    first, second = await asyncio.gather(embedder.embed(["abc", "x", "abc"]), embedder.embed(["abc"]))
    assert encoder.encoded_texts == ["abc", "x"]
    assert first.dtype == np.float32
    assert first[0].tolist() == first[2].tolist() == second[0].tolist() == pytest.approx([0.6, 0.8])
    assert len(await embedder.embed([])) == 0


async def test_cache_evicts_the_least_recently_used_text():
    embedder = CachingEmbedder(encoder := LengthEncoder(), max_size=2)
    for text in "abacab":
        await embedder.embed([text])
    assert encoder.encoded_texts == list("abcb")
    assert len(await embedder.embed([str(n) for n in range(100)])) == 100


async def test_remote_encoder_sends_batches():
    with Server() as server:
        async with open_remote_embedder(server) as embedder:
            assert not server.headers
            vectors = await embedder.embed(["red apple", "green apple", "tax law", *map(str, range(40))])
    assert vectors[0] @ vectors[1] > vectors[0] @ vectors[2]
    assert [len(texts) for texts in server.embedded] == [32, 11]


async def test_remote_encoder_retries_sorts_and_validates_rows():
    rows = [{"index": 1, "embedding": [0, 2]}, {"index": 0, "embedding": [3, 0]}]
    script = reply_in_sequence(error_response(503), Raw(200, {"data": rows}))
    with Server() as server:
        server.respond = lambda path, headers, body: script(body)
        async with open_remote_embedder(server) as embedder:
            assert (await embedder.embed(["a", "b"])).tolist() == [[1, 0], [0, 1]]
            with pytest.raises(ModelError, match="one embedding for each text"):
                await embedder.embed(["c"])


def raise_connection_error(*_, **__):
    raise ConnectionError("no network")


async def test_download_failure_raises_a_one_line_error(monkeypatch):
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", raise_connection_error)
    async with open_embedder() as embedder:
        with pytest.raises(
            FatalError, match=r"^cannot fetch the embedding model .*\[embeddings\] in a config$"
        ):
            await embedder.embed(["a"])


async def test_local_encoder_is_semantic_deterministic_and_cached_offline(monkeypatch, capfd):
    texts = ["What is 7 times 8?", "Multiply seven by eight.", "Who painted the chapel? " * 500, ""]
    async with open_embedder() as embedder:
        try:
            batched = await embedder.embed(texts)
        except FatalError as error:
            if os.environ.get("CI") == "true" or "cannot fetch" not in str(error):
                raise
            pytest.skip(str(error))
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", raise_connection_error)
    async with open_embedder() as embedder:
        single = await embedder.embed(texts[:1])
    assert batched.shape == (4, embeddings.DIMENSIONS)
    assert np.linalg.norm(batched, axis=1) == pytest.approx(1)
    assert batched[0] @ batched[1] > 0.5 > batched[0] @ batched[2]
    assert np.array_equal(single[0], batched[0])
    assert batched[[0, 2], :4] == pytest.approx(np.array(ONNX_RUNTIME_COMPONENTS), abs=1e-6)
    assert capfd.readouterr() == ("", "")
