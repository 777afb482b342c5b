"""Parses the tool calls in a reply, in the formats of common open models."""

import ast
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from antmoot.core.question import Tool

type ParsedCall = tuple[str, dict[str, Any]]
"""A function's name and its arguments."""
type Schemas = Mapping[str, Mapping[str, Any]]
"""The JSON Schema of each tool's arguments, by the tool's name."""

_CALL_START = re.compile(
    r"<[^<>\s/]{0,12}(?:tool.?calls?|function_calls)[^<>\s]{0,20}>|\[TOOL_CALLS\]|<\|python_tag\|>"
    r"|<\|START_ACTION\|>|<function[= ]|(?:<\|channel\|>\w+)? ?to=functions\.",
    re.IGNORECASE,
)
_NAME = r"([\w.-]{1,128})"
_NAME_BEFORE_JSON = re.compile(
    rf"\[TOOL_CALLS\]{_NAME}(?:\[CALL_ID\]\w+)?\[ARGS\]"  # Mistral
    rf"|to=functions\.{_NAME}[^{{]{{0,80}}"  # gpt-oss
    rf"|functions\.{_NAME}:\d+<\|tool_call_argument_begin\|>"  # Kimi K2
    rf"|call▁begin.>(?:function<.tool▁sep.>)?{_NAME}(?:<.tool▁sep.>|\n```json\n)"  # DeepSeek V3
    rf"|<function={_NAME}>(?=\s*\{{)"  # Llama 3.1
)
_XML_FUNCTION = re.compile(
    rf'<(?:[^<>\s/]{{0,12}}invoke|function)(?:=| name="){_NAME}"?>|<tool_call(?::\w+)?>{_NAME}(?=\s*<)'
)
_XML_PARAMETER = re.compile(
    rf'<[^<>\s/]{{0,12}}param(?:eter)?(?:=| name="){_NAME}[^<>]{{0,20}}>'
    rf"|<arg_key[^<>]{{0,20}}>{_NAME}</arg_key[^<>]{{0,20}}>\s*<arg_value[^<>]{{0,20}}>"
)
_XML_PARAMETER_END = re.compile(r"</[^<>\s]{0,12}(?:param|parameter|arg_value)(?::\w+)?>")
_GEMMA_CALL = re.compile(rf"<\|tool_call>call:{_NAME}")
_GEMMA_QUOTE = '<|"|>'
_PARSE_ERRORS = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)


def parse_tool_calls(text: str, tools: Sequence[Tool]) -> tuple[str, list[ParsedCall]]:
    """Return the text before the calls, and the calls. If none is well-formed, `text` is returned whole."""
    schemas = {tool.name: tool.parameters for tool in tools}
    if marker := _CALL_START.search(text):
        content, block, parsers = text[: marker.start()].strip(), text[marker.start() :], _MARKED_PARSERS
    else:
        block = re.sub(r"\A```\w*\s|```\Z", "", text.strip()).strip()
        content, parsers = "", _UNMARKED_PARSERS if block.startswith(("{", "[")) else ()
    for parse in parsers:
        with suppress(*_PARSE_ERRORS):
            calls = list(parse(block, schemas))
            # Without a marker, only a known name distinguishes a call from a reply in JSON.
            if calls and (marker or all(name in schemas for name, _ in calls)):
                json.dumps(calls, allow_nan=False)  # Raises for a value that JSON cannot represent.
                return content, calls
    return text, []


def _parse_json_calls(block: str, schemas: Schemas) -> Iterator[ParsedCall]:
    """Parse objects that hold a name and arguments: Hermes, Qwen, SmolLM3, Llama, Granite and Command."""
    index = 0
    while (index := block.find("{", index)) >= 0:
        record, index = json.JSONDecoder(strict=False).raw_decode(block, index)
        name = record.get("name", record.get("tool_name"))
        arguments = next((record[key] for key in ("arguments", "parameters") if key in record), None)
        if isinstance(arguments, str):
            arguments = json.loads(arguments)
        if not (isinstance(name, str) and (isinstance(arguments, dict) or record.keys() == {"name"})):
            raise ValueError("the object is not a tool call")
        yield name, arguments or {}


def _parse_named_json_calls(block: str, schemas: Schemas) -> Iterator[ParsedCall]:
    """Parse a name in special tokens, followed by the arguments as JSON."""
    for name, body in _split_sections(_NAME_BEFORE_JSON, block):
        yield name, dict(json.JSONDecoder(strict=False).raw_decode(body.lstrip())[0])


def _parse_xml_calls(block: str, schemas: Schemas) -> Iterator[ParsedCall]:
    """Parse one element per argument: Qwen3-Coder, Seed, GLM, MiniMax and DeepSeek V4."""
    for name, body in _split_sections(_XML_FUNCTION, block):
        properties, arguments = schemas.get(name, {}).get("properties", {}), {}
        for key, section in _split_sections(_XML_PARAMETER, body):
            value, _ = _XML_PARAMETER_END.split(section, maxsplit=1)
            arguments[key] = _convert_value(value.removeprefix("\n").removesuffix("\n"), properties.get(key))
        yield name, arguments


def _parse_gemma_calls(block: str, schemas: Schemas) -> Iterator[ParsedCall]:
    """Parse Gemma 4's JSON dialect, which has bare keys and a special token for the quotation mark."""
    for name, body in _split_sections(_GEMMA_CALL, block):
        document = "".join(
            json.dumps(part) if index % 2 else re.sub(r"([{,]\s*)([\w.-]+):", r'\1"\2":', part)
            for index, part in enumerate(body.split(_GEMMA_QUOTE))
        )
        yield name, dict(json.JSONDecoder().raw_decode(document)[0])


def _parse_python_calls(block: str, schemas: Schemas) -> Iterator[ParsedCall]:
    """Parse a list of calls with literal keyword arguments, without running it: Llama 3.2 and LFM."""
    expression = ast.parse(block[block.index("[") : block.rindex("]") + 1], mode="eval").body
    for node in expression.elts if isinstance(expression, ast.List) else ():
        if not isinstance(node, ast.Call) or node.args:
            raise ValueError("the list item is not a call with keyword arguments")
        yield ast.unparse(node.func), {str(item.arg): ast.literal_eval(item.value) for item in node.keywords}


def _split_sections(header_pattern: re.Pattern[str], text: str) -> Iterator[tuple[str, str]]:
    """Yield the name that each header captures, with the text up to the next header."""
    for header, next_header in pairwise([*header_pattern.finditer(text), None]):
        assert header
        yield (
            next(filter(None, header.groups())),
            text[header.end() : next_header.start() if next_header else None],
        )


def _convert_value(text: str, schema: object) -> Any:
    """Convert an untyped argument: it stays a string if `schema` allows one, or if it is not a literal."""
    variants = [schema, *schema.get("anyOf", ())] if isinstance(schema, Mapping) else []
    allows_string = any(
        isinstance(variant, Mapping) and "string" in variant.get("type", ()) for variant in variants
    )
    if not allows_string:
        for parse in (json.loads, ast.literal_eval):  # Some templates print values in Python's syntax.
            with suppress(*_PARSE_ERRORS):
                return parse(text)
    return text


type _Parser = Callable[[str, Schemas], Iterator[ParsedCall]]
_UNMARKED_PARSERS: tuple[_Parser, ...] = (_parse_json_calls, _parse_python_calls)
_MARKED_PARSERS: tuple[_Parser, ...] = (
    _parse_named_json_calls,
    _parse_gemma_calls,
    _parse_xml_calls,
    *_UNMARKED_PARSERS,
)
