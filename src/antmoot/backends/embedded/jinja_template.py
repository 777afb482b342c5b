"""Compiles a chat template in the environment that transformers provides."""

import json
import re
from datetime import date
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from antmoot.core.errors import FatalError

TEMPLATE_DATE = date(2027, 1, 1)
"""The date that templates print. A constant keeps prompts, and so replies and cached prefixes, stable."""


def compile_template(source: str, *, bos_token: str, eos_token: str) -> Template:
    """Compile `source` in a sandbox: it comes with the weights, so it is not trusted."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _dump_json
    environment.globals.update(
        add_generation_prompt=True,
        tools=None,
        bos_token=bos_token,
        eos_token=eos_token,
        raise_exception=_raise_template_error,
        strftime_now=TEMPLATE_DATE.strftime,
    )
    # The `generation` tag is a transformers extension for training. A bare `with` block keeps its content.
    source = re.sub(r"(\{%-?\s*(?:end)?)generation(\s*-?%\})", r"\1with\2", source)
    try:
        return environment.from_string(source)
    except TemplateError as error:
        raise FatalError(f"the model's chat template cannot be compiled: {error}") from error


def _dump_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Replace Jinja's `tojson`, which sorts keys and escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise_template_error(message: str) -> NoReturn:
    raise TemplateError(message)
