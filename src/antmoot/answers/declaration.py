"""Conversion of the `output` and `tools` arguments of `solve` to fields of a question."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import PydanticUserError, ValidationError

from antmoot.answers.outputs.json import get_type_adapter
from antmoot.answers.outputs.label import get_label_values
from antmoot.answers.schemas import compile_schema
from antmoot.core.errors import InputError
from antmoot.core.question import Kind, Question, Tool

MAX_LABELS = 2000
MAX_TOOLS = 256
_OUTPUT_FORMS = "a pydantic model, a JSON Schema, a Literal, an Enum or a list of labels"


def declare_output(question: Question, output: object = None, tools: Sequence[object] = ()) -> Question:
    """Set the labels, schema or tools of a question, and the kind that they imply.

    Args:
        question: The question. Labels, a schema or tools that it already has are validated too.
        output: A pydantic model, a JSON Schema, a `Literal`, an `Enum` or a list of labels.
        tools: `Tool` objects, or function tools in OpenAI's format.

    Raises:
        InputError: A declaration is invalid, exceeds a limit, or contradicts the question's kind.
    """
    if output is not None:
        question = replace(question, **_parse_output(output))
    if tools:
        question = replace(question, tools=tuple(map(_parse_tool, tools)))
    if question.json_schema is not None:
        compile_schema(question.json_schema)
    if question.labels or question.kind == "label":
        _validate_labels(question)
    if question.tools or question.kind == "tools":
        _validate_tools(question)
    kind = _get_declared_kind(question)
    if kind and question.kind not in (None, kind) and not question.is_kind_inferred:
        raise InputError(f"kind={question.kind!r} contradicts the declared output, whose kind is {kind!r}")
    return replace(question, kind=kind, is_kind_inferred=False) if kind else question


def _get_declared_kind(question: Question) -> Kind | None:
    if question.tools:
        return "tools"
    if question.labels:
        return "label"
    return None if question.json_schema is None else "json"


def _parse_output(output: Any) -> dict[str, Any]:
    if isinstance(output, Mapping):
        return {"json_schema": output}
    if isinstance(output, list | tuple):
        if not output or not all(isinstance(label, str) for label in output):
            raise InputError("output must list at least one label, and each label must be a string")
        return {"labels": tuple(output)}
    if labels := get_label_values(output):
        return {"labels": tuple(labels), "output_annotation": output}
    if isinstance(output, str):
        raise InputError(f"output must be {_OUTPUT_FORMS}, not a string")
    try:
        return {"json_schema": get_type_adapter(output).json_schema(), "output_annotation": output}
    except (PydanticUserError, TypeError) as error:
        raise InputError(f"output must be {_OUTPUT_FORMS}, not {output!r:.100}") from error


def _parse_tool(tool: object) -> Tool:
    if isinstance(tool, Tool):
        return tool
    if isinstance(tool, Mapping) and tool.get("type", "function") == "function":
        function = tool.get("function", tool)
        try:
            parameters = function.get("parameters") or function.get("input_schema") or {}
            return Tool(function["name"], function.get("description") or "", parameters)
        except AttributeError, KeyError, ValidationError:
            pass
    raise InputError(f"each of tools must be a Tool or a function tool with a name, not {tool!r:.100}")


def _validate_labels(question: Question) -> None:
    if not 0 < len(question.labels) <= MAX_LABELS:
        raise InputError(f"the question has {len(question.labels):,} labels: give 1 to {MAX_LABELS:,}")
    if question.tools or question.json_schema is not None:
        raise InputError("labels cannot be combined with a schema or tools")
    _validate_names("label", question.labels)


def _validate_tools(question: Question) -> None:
    if not 0 < len(question.tools) <= MAX_TOOLS:
        raise InputError(f"the question has {len(question.tools):,} tools: give 1 to {MAX_TOOLS}")
    names = [tool.name for tool in question.tools]
    _validate_names("tool name", names)
    if question.tool_choice not in ("auto", "required", "none", *names):
        raise InputError(f"tool_choice {question.tool_choice!r} is not auto, required, none or a tool's name")
    for tool in question.tools:
        compile_schema(tool.parameters, f"the schema of the tool {tool.name!r}")


def _validate_names(noun: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if not name.strip() or len(name.splitlines()) > 1:
            raise InputError(f"the {noun} {name!r:.100} must be one line that is not blank")
        if count > 1:
            raise InputError(f"the {noun} {name!r:.100} is given {count} times")
