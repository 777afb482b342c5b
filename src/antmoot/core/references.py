"""Resolves a user's `module:name` reference."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

from antmoot.core.errors import InputError


def import_reference(reference: str, parameter: str) -> Any:
    """Import `module:name` from the working directory or the environment.

    This runs the module's code, so `reference` must never come from a request to the server.

    Raises:
        InputError: The import fails. The message names `parameter`.
    """
    if (working_directory := str(Path.cwd())) not in sys.path:
        sys.path.append(working_directory)
    try:
        return pkgutil.resolve_name(reference)
    except Exception as error:  # Importing a module can raise anything.
        raise InputError(
            f"{parameter}: cannot import {reference!r}: {type(error).__name__}: {error}"
        ) from error
