"""Constrains a reply through `response_format`: to a JSON Schema, or to a closed set of texts."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from antmoot.core.ports import Request

WRAPPER_KEY = "answer"
"""Hosted APIs accept only an object as the root, so an allowed text is the value of this property."""
WRAPPER_TOKENS = 24
"""The output tokens reserved for that object's syntax and whitespace."""
STRICT_KEYWORDS = frozenset(
    {"type", "title", "description", "enum", "const", "anyOf", "$ref", "$defs"}
    | {"properties", "required", "additionalProperties", "items", "minItems", "maxItems", "pattern"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
)
"""The keywords that OpenAI's strict mode supports for any value."""


def build_response_format(request: Request) -> dict[str, Any] | None:
    """Return the `response_format` of `request`, or None if its reply is unconstrained."""
    schema = request.json_schema
    # Label probabilities are read at the first token, which the wrapper would replace.
    if request.allowed_texts and not request.labels:
        schema = {
            "type": "object",
            "properties": {WRAPPER_KEY: {"type": "string", "enum": list(request.allowed_texts)}},
            "required": [WRAPPER_KEY],
            "additionalProperties": False,
        }
    # A server applies the constraint from the first generated token, not from the start of a prefill.
    if schema is None or request.prefill:
        return None
    is_strict = schema.get("type") == "object" and _supports_strict_mode(schema)
    return {
        "type": "json_schema",
        "json_schema": {"name": "answer", "schema": dict(schema), "strict": is_strict},
    }


def unwrap_allowed_text(text: str) -> str:
    """Return the value in a wrapper object, or `text` itself if the server ignored `response_format`."""
    with suppress(ValueError):
        match from_json(text):
            case dict(document) if isinstance(value := document.get(WRAPPER_KEY), str):
                return value
    return text


def _supports_strict_mode(schema: object) -> bool:
    """Return whether every value has a type, and every object is closed and requires all its properties."""
    if not isinstance(schema, Mapping) or not schema.keys() <= STRICT_KEYWORDS:
        return False
    if "$ref" in schema:
        return len(schema) == 1
    declared_type, properties = schema.get("type", []), schema.get("properties", {})
    types = [declared_type] if isinstance(declared_type, str) else declared_type
    is_closed = schema.get("additionalProperties") is False and set(schema.get("required", ())) == set(
        properties
    )
    children = [*properties.values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    if "array" in types:
        children.append(schema.get("items"))
    return (
        bool(types or "anyOf" in schema)
        and (is_closed or "object" not in types)
        and all(map(_supports_strict_mode, children))
    )
