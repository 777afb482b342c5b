"""Atomic writes, and loading of versioned documents."""

import os
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache, wraps
from pathlib import Path
from typing import Concatenate

from pydantic import BaseModel, ValidationError

from antmoot.core.errors import AntmootError, InputError


def get_partial_name(name: str) -> str:
    """Return the name of the temporary file that `write_atomically` uses for the file `name`."""
    return f".{name}.partial"


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Raise an `OSError` as a one-line `AntmootError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise AntmootError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `target` on success. It allows one writer at a time."""
    partial = target.with_name(get_partial_name(target.name))
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def load_document[Document: BaseModel](schema: type[Document], path: Path) -> Document:
    """Load a JSON file whose `version` key is validated by `schema`.

    Raises:
        InputError: The file has an unsupported version or does not match the schema.
    """
    try:
        return schema.model_validate_json(path.read_text("utf-8-sig", errors="replace"))
    except ValidationError as error:
        raise describe_document_error(error, path) from error


def describe_document_error(error: ValidationError, path: Path) -> InputError:
    """Return the error to show for a stored document that failed validation."""
    if any(detail["loc"] == ("version",) and detail["type"] != "missing" for detail in error.errors()):
        return InputError(f"{path} is in another format: upgrade antmoot")
    return InputError.from_validation_error(error, str(path))


def cache_by_mtime[**P, T](load: Callable[Concatenate[Path, P], T]) -> Callable[Concatenate[Path, P], T]:
    """Cache a function of a path and hashable arguments until that file is modified."""

    @lru_cache(maxsize=8)
    def load_version(path: Path, _version: Hashable, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return load(path, *args, **kwargs)

    @wraps(load)
    def load_cached(path: Path, /, *args: P.args, **kwargs: P.kwargs) -> T:
        version = (path.resolve(), path.stat().st_mtime_ns)
        return load_version(path, version, *args, **kwargs)  # type: ignore[arg-type]

    return load_cached
