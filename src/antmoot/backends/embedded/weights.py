"""Resolves a model source to a GGUF file on disk, downloading and converting it if necessary."""

import hashlib
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from huggingface_hub.errors import GatedRepoError, HFValidationError, RepositoryNotFoundError

from antmoot.backends.embedded.bindings import QUANTIZATIONS
from antmoot.backends.embedded.sources import expand_user, split_quantization
from antmoot.backends.hub import hub
from antmoot.core.errors import AntmootError, InputError

CONVERSION_VERSION = 1
PREFERRED_QUANTIZATIONS = ("Q4_K_M", "Q4_K_S", "Q4_0", "Q8_0")
AUXILIARY_FILE = re.compile(r"mmproj|imatrix|(?<![a-z0-9])(?:mtp|eagle3|dflash|dspark)-")
"""Matches GGUF files that are not models: vision projectors, importance matrices and draft heads."""
SHARD_SUFFIX = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")


@dataclass(frozen=True)
class Weights:
    """A GGUF file, and the identity that journals record for it."""

    path: Path
    identity: str


def find_weights(source: str) -> Weights:
    """Resolve `source`: `hf:OWNER/REPO[:QUANT]`, a GGUF file, or a model directory `PATH[:QUANT]`."""
    location, quantization = split_quantization(source)
    if location.startswith("hf:"):
        return _fetch_from_hub(location.removeprefix("hf:"), quantization)
    path = expand_user(location)
    if not path.exists():
        raise InputError(f"there is no model at {path}")
    if (path / "config.json").is_file() and (files := sorted(path.glob("*.safetensors"))):
        identity = _compute_fingerprint([*files, *sorted(path.glob("*.json"))])
        gguf_path = _get_or_create_gguf(
            identity, quantization, lambda target: _convert_atomically(path, target, quantization)
        )
        return Weights(gguf_path, f"{identity}:{quantization}")
    if path.is_dir():
        path /= _select_gguf_shards([file.name for file in path.iterdir()], quantization, str(path))[0]
    return Weights(path, _compute_fingerprint([path]))


def _fetch_from_hub(repository: str, quantization: str | None) -> Weights:
    def fetch_gguf(target: Path) -> Path:
        with _wrap_hub_errors(repository):
            files = hub.list_repo_files(repository)
            if "config.json" not in files or any(file.endswith(".gguf") for file in files):
                shards = _select_gguf_shards(files, quantization, repository)
                return _download_files(repository, shards) / shards[0]
            from antmoot.backends.embedded.convert import read_config, validate_tokenizer

            # Reject an unsupported model before its weights are downloaded.
            _validate_quantization(quantization)
            read_config(Path(hub.hf_hub_download(repository, "config.json")).parent, repository)
            if "tokenizer.json" not in files:
                raise InputError(f"{repository} has no tokenizer.json, which the conversion to GGUF needs")
            validate_tokenizer(Path(hub.hf_hub_download(repository, "tokenizer.json")).parent)
            file_pattern = r"(model[^/]*\.safetensors|[^/]*\.json|[^/]*\.jinja|tokenizer\.model)"
            directory = _download_files(
                repository, [file for file in files if re.fullmatch(file_pattern, file)]
            )
        return _convert_atomically(directory, target, quantization)

    identity = f"hf:{repository}" + (f":{quantization}" if quantization else "")
    return Weights(_get_or_create_gguf(repository, quantization, fetch_gguf), identity)


def _download_files(repository: str, files: list[str]) -> Path:
    directory = Path(hub.snapshot_download(repository, allow_patterns=files))
    # After a connection failure, the client may return an incomplete snapshot from its cache.
    if missing_files := [file for file in files if not (directory / file).is_file()]:
        raise AntmootError(f"the download of {repository} ended without {missing_files[0]}: try again")
    return directory


def _get_or_create_gguf(name: str, quantization: str | None, create_gguf: Callable[[Path], Path]) -> Path:
    """Return the cached result of `create_gguf(target)`, so that later runs need no network.

    A file lock ensures that only one process calls `create_gguf`.
    """
    directory = hub.cached_assets_path("antmoot", f"gguf-{CONVERSION_VERSION}", name)
    stem = quantization or "default"
    pointer_path = directory / f"{stem}.path"
    lock = FileLock(directory / f"{stem}.lock")
    try:
        acquired_lock = lock.acquire(timeout=1)
    except Timeout:
        print(f"Waiting for another process, which is preparing the model in {directory}", file=sys.stderr)
        acquired_lock = lock.acquire()
    with acquired_lock:
        if not (pointer_path.exists() and Path(pointer_path.read_text("utf-8")).is_file()):
            pointer_path.write_text(str(create_gguf(directory / f"{stem}.gguf")), "utf-8")
        return Path(pointer_path.read_text("utf-8"))


def _convert_atomically(directory: Path, target: Path, quantization: str | None) -> Path:
    from antmoot.backends.embedded.convert import convert_model

    _validate_quantization(quantization)
    # The name is fixed, so the next attempt deletes the files of an interrupted one.
    temporary_directory = target.with_suffix(".partial")
    temporary_directory.mkdir(exist_ok=True)
    try:
        convert_model(directory, temporary_directory, quantization).replace(target)
    except OSError as error:
        raise AntmootError(f"could not convert the model in {directory}: {error}") from error
    finally:
        shutil.rmtree(temporary_directory)
    return target


def _validate_quantization(quantization: str | None) -> None:
    if quantization and quantization not in QUANTIZATIONS:
        raise InputError(f"unknown quantization {quantization}: choose from {', '.join(QUANTIZATIONS)}")


def _select_gguf_shards(files: list[str], quantization: str | None, location: str) -> list[str]:
    """Return the shards of the GGUF model in `files` that has `quantization` (None: a preferred one)."""
    models: dict[str, list[str]] = {}
    for file in sorted(files):
        if file.endswith(".gguf") and not AUXILIARY_FILE.search(Path(file).name):
            models.setdefault(SHARD_SUFFIX.sub("", file), []).append(file)
    if not models:
        raise InputError(f"{location} contains neither GGUF files nor a safetensors model")
    if len(models) == 1 and not quantization:
        return models.popitem()[1]
    for candidate in [quantization] if quantization else PREFERRED_QUANTIZATIONS:
        if matches := [name for name in models if re.search(rf"(?i)(?<![a-z0-9]){candidate}\.gguf$", name)]:
            return models[min(matches, key=len)]
    raise InputError(f"append :QUANT to the model name to select a file of {location}: {', '.join(models)}")


def _compute_fingerprint(files: list[Path]) -> str:
    """Hash evenly spaced blocks of `files`. Reading gigabytes at every start would be slow."""
    digest = hashlib.sha256()
    for file in files:
        size = file.stat().st_size
        with file.open("rb") as stream:
            for offset in range(0, size, max(4096, size // 1024)):
                stream.seek(offset)
                digest.update(stream.read(4096))
    return digest.hexdigest()[:24]


@contextmanager
def _wrap_hub_errors(repository: str) -> Iterator[None]:
    try:
        yield
    except AntmootError:
        raise
    except GatedRepoError as error:
        raise InputError(f"{repository} is gated: accept its terms on the hub and set HF_TOKEN") from error
    except (RepositoryNotFoundError, HFValidationError) as error:
        raise InputError(f"the Hugging Face hub has no model {repository!r}, or it is private") from error
    except Exception as error:  # The hub client does not wrap the exceptions of its HTTP library.
        reason = str(error).partition("\n")[0]
        raise AntmootError(f"could not fetch {repository} from the Hugging Face hub: {reason}") from error
