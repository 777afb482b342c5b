"""Binds a run directory to one set of settings, and locks it to one process at a time."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from antmoot.core.errors import InputError
from antmoot.core.files import get_partial_name, wrap_write_errors, write_atomically

SETTINGS_VERSION = 1
DEFAULT_RUNS_DIRECTORY = Path("antmoot-runs")
SETTINGS_FILE = "run.json"
LOCK_FILE = ".antmoot.lock"
IGNORED_FILES = {
    LOCK_FILE,
    get_partial_name(SETTINGS_FILE),
    ".DS_Store",
    "Thumbs.db",
    "desktop.ini",
    "lost+found",
}

DIGEST_LENGTH = 8
UNHASHED_IF_UNSET = {"prompt_style", "reasoning_effort", "verifier"}
"""Options that most strategies have. While they are None, they do not affect a directory's name."""

Settings = dict[str, Any]


def get_default_directory(name: str, settings: Settings) -> Path:
    """Return a directory named after `name` and a hash of `settings`, so that the same command resumes."""
    hashed_settings = json.loads(json.dumps(settings), object_hook=_omit_unset_options)
    digest = hashlib.sha256(json.dumps(hashed_settings, sort_keys=True).encode()).hexdigest()[:DIGEST_LENGTH]
    return DEFAULT_RUNS_DIRECTORY / "-".join([*re.findall(r"\w+", Path(name).stem[:40]), digest])


def _omit_unset_options(options: Settings) -> Settings:
    return {key: value for key, value in options.items() if value is not None or key not in UNHASHED_IF_UNSET}


@contextmanager
def lock_directory(path: str | Path) -> Iterator[Path]:
    """Create and lock a run directory. Refuse one that is locked already or holds unrelated files."""
    directory = Path(path).expanduser()
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file: --out takes a directory")
    with wrap_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        if {entry.name for entry in directory.iterdir()} - IGNORED_FILES and load_settings(directory) is None:
            raise InputError(
                f"{directory} holds files that are not a run's: give --out a new or empty directory"
            )
        try:
            lock = FileLock(directory / LOCK_FILE).acquire(blocking=False)
        except Timeout:
            raise InputError(f"{directory} is in use by another run: wait, or choose another --out") from None
    with lock:
        yield directory


def check_run_settings(
    directory: Path,
    settings: Settings,
    *,
    has_started: bool,
    migrate: Callable[[Settings], Settings] = lambda stored: stored,
    remedy: str = "choose another --out",
) -> None:
    """Store `settings` in the directory, or raise `InputError` if its run started with other settings.

    Until the run has started, the settings are replaced, so that a mistyped model can be corrected.
    `migrate` converts stored settings to the form that this version writes. `remedy` ends the error message.
    """
    settings = json.loads(json.dumps(settings))
    if stored := load_settings(directory):
        stored = migrate(stored)
    if stored == settings:
        return
    if stored and has_started:
        changed_keys = ", ".join(key for key in settings | stored if stored.get(key) != settings.get(key))
        raise InputError(f"{directory} holds a run with other settings ({changed_keys}): {remedy}")
    path = directory / SETTINGS_FILE
    with wrap_write_errors(path), write_atomically(path) as partial:
        partial.write_text(json.dumps({"version": SETTINGS_VERSION, "antmoot": settings}, indent=2), "utf-8")


def load_settings(directory: Path) -> Settings | None:
    """Return the stored settings, or None if `run.json` is missing or belongs to another program."""
    try:
        document = json.loads((directory / SETTINGS_FILE).read_bytes())
        version, settings = document["version"], dict(document["antmoot"])
    except OSError, ValueError, LookupError, TypeError:
        return None
    if version != SETTINGS_VERSION:
        raise InputError(f"{directory / SETTINGS_FILE} is in format {version}: upgrade antmoot")
    return settings
