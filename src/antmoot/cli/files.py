"""Reads the files that flags name, and protects them from being overwritten."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path

from antmoot.core.errors import InputError


def read_text_file(path: Path | None, subject: str) -> str:
    """Read UTF-8 text from `path`, or from standard input if it is None. Errors begin with `subject`."""
    from antmoot.core.question import MAX_CHARACTERS

    try:
        file = path.expanduser() if path else sys.stdin.fileno()
        with open(file, encoding="utf-8-sig", closefd=bool(path)) as stream:
            text = stream.read(MAX_CHARACTERS + 1)
    except UnicodeDecodeError as error:
        raise InputError(f"{subject} is not UTF-8 text") from error
    except OSError as error:
        raise InputError(f"{subject} cannot be read: {error.strerror or error}") from error
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{subject} is too long: the limit is {MAX_CHARACTERS:,} characters")
    return text


def get_argument_path(argument: str | None) -> Path | None:
    """Return the path in an `@FILE` argument, or None if the argument is text."""
    return Path(argument[1:]) if argument and argument[0] == "@" and argument[1:2] != "@" else None


def read_text_argument(argument: str | None, flag: str) -> str | None:
    """Return the text of a `TEXT|@FILE` argument. A leading `@@` is a literal `@`."""
    if path := get_argument_path(argument):
        if not (text := read_text_file(path, f"{flag} {argument}").rstrip("\n")).strip():
            raise InputError(f"{flag} {argument} is empty")
        return text
    return argument and argument.removeprefix("@")


def read_json_file[T](path: Path, flag: str, expected_type: type[T]) -> T:
    """Read a JSON file that contains a non-empty value of `expected_type`, which is dict or list."""
    text = read_text_file(path, f"{flag} {path}")
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{flag} {path} is not valid JSON: {error}") from None
    if not (value and isinstance(value, expected_type)):
        type_name = "object" if expected_type is dict else "list"
        raise InputError(f"{flag} {path} must contain a non-empty JSON {type_name}")
    return value


def read_labels(path: Path) -> list[str]:
    """Read the labels in a `.json` list, or in the non-blank lines of any other file."""
    if path.suffix.lower() == ".json":
        labels = read_json_file(path, "--labels", list)
    else:
        labels = list(filter(None, map(str.strip, read_text_file(path, f"--labels {path}").splitlines())))
    if not labels or not all(isinstance(label, str) for label in labels):
        raise InputError(f"--labels {path} must contain labels: one per line, or a JSON list of strings")
    return labels


def check_output_path(flag: str, output_path: Path | None, input_paths: Iterable[Path | None]) -> None:
    """Raise `InputError` if writing `output_path` would replace one of `input_paths`, also through a link."""
    if not (output_path and output_path.exists()):
        return
    for path in map(Path.expanduser, filter(None, input_paths)):
        if path.exists() and path.samefile(output_path):
            raise InputError(f"{flag} would overwrite the input {output_path}: choose another path")
