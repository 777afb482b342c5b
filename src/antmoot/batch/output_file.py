"""Writes a run's output table, without replacing a file that the user has edited."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from antmoot.batch.inputs import hash_path
from antmoot.core.files import load_document, wrap_write_errors, write_atomically
from antmoot.tables import Table, write_table

MANIFEST_FILE = "outputs.json"
STAGING_DIRECTORY = ".staging"


class OutputManifest(BaseModel, frozen=True):
    """The contents of `outputs.json`."""

    version: Literal[1] = 1
    digests: dict[str, str] = {}
    """The SHA-256 digest of each output file as it was written, by file name."""


def write_output_table(
    table: Table, added_cells: Iterable[Mapping[str, object]], directory: Path, warnings: set[str]
) -> Path:
    """Write `answers.<ext>` in the locked `directory`, and return its path.

    If that file is an input or was edited, it is left unchanged, and the table gets the next free name.
    """
    staging_directory = directory / STAGING_DIRECTORY
    try:
        staged_path = write_table(table, added_cells, staging_directory)
        with wrap_write_errors(directory):
            return _install_file(staged_path, directory, table.files, warnings)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def _install_file(
    staged_path: Path, directory: Path, input_paths: Iterable[Path], warnings: set[str]
) -> Path:
    manifest_path, digest = directory / MANIFEST_FILE, hash_path(staged_path)
    digests = load_document(OutputManifest, manifest_path).digests if manifest_path.exists() else None
    edited_paths = []
    for path in _iter_output_paths(directory / staged_path.name):
        if not path.exists():
            break
        if any(input_path.exists() and input_path.samefile(path) for input_path in input_paths):
            continue
        if hash_path(path) in (digest, (digests or {}).get(path.name)):
            break
        if digests is None:  # A run without a manifest gives no way to detect an edit.
            backup_paths = _iter_output_paths(path.with_stem(f"{path.stem}_backup"))
            backup_path = path.rename(next(path for path in backup_paths if not path.exists()))
            warnings.add(f"the previous {path.name} is kept as {backup_path}")
            break
        edited_paths.append(path)
    warnings.update(f"{edited} was edited, and is kept: the answers are in {path}" for edited in edited_paths)
    staged_path.replace(path)
    manifest = OutputManifest(digests={**(digests or {}), path.name: digest})
    with write_atomically(manifest_path) as partial_path:
        partial_path.write_text(manifest.model_dump_json(), "utf-8")
    return path


def _iter_output_paths(path: Path) -> Iterator[Path]:
    yield path
    yield path.with_stem(f"antmoot_{path.stem}")
    yield from (path.with_stem(f"antmoot_{path.stem}_{number}") for number in count(2))
