"""Resolution of model sources, against a fake hub that is a dictionary of repositories."""

import json

import pytest

from antmoot import AntmootError, InputError
from antmoot.backends.embedded import is_embedded, open_embedded
from tests.support.real_model import SMALL_MODEL
from tests.support.tiny_model import redirect_conversions

pytest.importorskip("llama_cpp", reason="needs the [local] extra")

from antmoot.backends.embedded import weights


@pytest.fixture
def hub(monkeypatch, tmp_path):
    repositories, fetched = {}, []

    def download(repository, allow_patterns):
        for name in allow_patterns:
            fetched.append(name)
            (tmp_path / name).write_text(repositories[repository][name])
        return tmp_path

    monkeypatch.setattr(weights.hub, "list_repo_files", lambda repository: list(repositories[repository]))
    monkeypatch.setattr(weights.hub, "snapshot_download", download)
    monkeypatch.setattr(weights.hub, "hf_hub_download", lambda name, file: download(name, [file]) / file)
    redirect_conversions(tmp_path / "assets", monkeypatch)
    return repositories, fetched


GGUFS = ["m-Q8_0.gguf", "m.q4_k_m.gguf", "mmproj-F16.gguf", "m-BF16.gguf"]
SHARDS = ["m-F16-00001-of-00002.gguf", "m-F16-00002-of-00002.gguf"]


@pytest.mark.parametrize(("suffix", "files"), [("", [GGUFS[1]]), (":q8_0", [GGUFS[0]]), (":F16", SHARDS)])
def test_find_weights_downloads_only_the_selected_gguf_once(hub, suffix, files):
    repositories, fetched = hub
    repositories["a/b"] = dict.fromkeys(GGUFS + SHARDS, "")
    resolved = weights.find_weights(f"hf:a/b{suffix}")
    repositories.clear()
    assert weights.find_weights(f"hf:a/b{suffix}") == resolved
    assert (resolved.path.name, fetched) == (files[0], files)


@pytest.mark.parametrize("error", [ConnectionError("connection reset"), KeyboardInterrupt(), None])
def test_interrupted_download_is_not_cached(hub, monkeypatch, error):
    hub[0]["a/b"] = dict.fromkeys(SHARDS, "")
    download_all = weights.hub.snapshot_download

    def download_first_shard(repository, allow_patterns):
        directory = download_all(repository, allow_patterns[:1])
        if error:
            raise error
        return directory

    monkeypatch.setattr(weights.hub, "snapshot_download", download_first_shard)
    with pytest.raises((AntmootError, KeyboardInterrupt)):
        weights.find_weights("hf:a/b")
    monkeypatch.setattr(weights.hub, "snapshot_download", download_all)
    assert weights.find_weights("hf:a/b").path.with_name(SHARDS[1]).exists()


def test_missing_quantization_error_lists_the_files(hub):
    hub[0]["a/b"] = dict.fromkeys(GGUFS, "")
    with pytest.raises(InputError, match=r"m-Q8_0\.gguf"):
        weights.find_weights("hf:a/b:Q2_K")


def test_unsupported_architecture_is_rejected_before_download(hub):
    repositories, fetched = hub
    repositories["a/b"] = {"config.json": '{"architectures": ["GPT2LMHeadModel"]}', "model.safetensors": ""}
    with pytest.raises(InputError, match=r"GPT2LMHeadModel.*GGUF"):
        weights.find_weights("hf:a/b")
    assert fetched == ["config.json"]


def test_unsupported_tokenizer_is_rejected_before_download(hub):
    repositories, fetched = hub
    config = {"architectures": ["LlamaForCausalLM"], "num_attention_heads": 2, "hidden_size": 8}
    tokenizer = {"model": {}, "pre_tokenizer": {"type": "Whitespace"}}
    repositories["a/b"] = {
        "config.json": json.dumps(config),
        "tokenizer.json": json.dumps(tokenizer),
        "model.safetensors": "",
    }
    with pytest.raises(InputError, match="pre_tokenizer"):
        weights.find_weights("hf:a/b")
    assert fetched == ["config.json", "tokenizer.json"]


def test_find_weights_skips_draft_heads(hub):
    files = ["m-MXFP4.gguf", "eagle3-m-Q8_0.gguf", "mtp-m-Q4_K_M.gguf", "m-dflash-Q8_0.gguf", "imatrix.gguf"]
    hub[0]["a/b"] = dict.fromkeys(files, "")
    assert weights.find_weights("hf:a/b").path.name == "m-MXFP4.gguf"


def test_failed_conversion_leaves_no_files(hub, tmp_path):
    directory = tmp_path / "model"
    directory.mkdir()
    (directory / "config.json").write_text(json.dumps({"architectures": ["LlamaForCausalLM"]}))
    (directory / "model.safetensors").write_text("not weights")
    with pytest.raises(InputError, match="damaged or incomplete"):
        weights.find_weights(str(directory))
    assert {path.suffix for path in (tmp_path / "assets").rglob("default*")} <= {".lock"}


@pytest.mark.parametrize("byte_count", [0, 100, 5_000_000])
async def test_truncated_gguf_is_reported_as_damaged(tmp_path, byte_count):
    with weights.find_weights(SMALL_MODEL).path.open("rb") as file:
        (tmp_path / "cut.gguf").write_bytes(file.read(byte_count))
    with pytest.raises(AntmootError, match=r"cut\.gguf is damaged"):
        await open_embedded(str(tmp_path / "cut.gguf"))


def test_is_embedded_accepts_paths_and_hub_sources():
    assert all(map(is_embedded, ["hf:a/b", "m.gguf", "./directory"]))
    assert not any(map(is_embedded, ["openai/gpt-4o", "qwen3:8b"]))
