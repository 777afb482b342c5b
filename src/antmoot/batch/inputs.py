"""Reads and hashes the files and directories that strategy options name."""

import hashlib
import json
from collections.abc import Collection
from pathlib import Path

from antmoot.backends.journal import JOURNAL_FILE
from antmoot.batch.results import RESULTS_FILE
from antmoot.batch.run_directory import IGNORED_FILES, SETTINGS_FILE
from antmoot.core.strategy import Strategy
from antmoot.tables.source import wrap_read_errors

# A gate's directory is also the run directory of its training.
NON_INPUT_FILES = IGNORED_FILES | {SETTINGS_FILE, JOURNAL_FILE, RESULTS_FILE}

type PathContents = bytes | dict[str, bytes]


def is_built_in(strategy: Strategy) -> bool:
    """Return whether the strategy's class is defined by antmoot, and not by the user."""
    return type(strategy).__module__.startswith("antmoot.")


def has_user_code(strategy: Strategy) -> bool:
    """Return whether the strategy, or its verifier, is code that the user may change between runs."""
    verifier = getattr(strategy, "verifier", None)
    is_reference = isinstance(verifier, str) and ":" in verifier
    return not is_built_in(strategy) or callable(verifier) or is_reference


def get_input_paths(strategies: Collection[Strategy]) -> list[Path]:
    """Return the paths that the strategies read, except those that one of them modifies during the run."""
    input_paths = {path for strategy in strategies for path in strategy.get_input_paths().values()}
    output_paths = {path for strategy in strategies for path in strategy.get_output_paths()}
    return sorted(input_paths - output_paths)


def read_path(path: Path) -> PathContents:
    """Return a file's bytes, or the bytes of each file directly in a directory, by name."""
    with wrap_read_errors(path):
        if (path := path.expanduser()).is_dir():
            return {file.name: file.read_bytes() for file in _list_files(path)}
        return path.read_bytes()


def hash_path(path: Path) -> str:
    """Return the SHA-256 digest of a file, or of the names and digests of a directory's files."""
    with wrap_read_errors(path):
        if (path := path.expanduser()).is_dir():
            digests = {file.name: hash_path(file) for file in _list_files(path)}
            return hashlib.sha256(json.dumps(digests).encode()).hexdigest()
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


def _list_files(directory: Path) -> list[Path]:
    return sorted(file for file in directory.iterdir() if file.is_file() and file.name not in NON_INPUT_FILES)
