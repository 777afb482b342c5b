"""Compilation of JSON Schemas, within limits that bound the time of validation."""

import functools
import json
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from antmoot.answers.json_values import MAX_DEPTH, compute_json_key, iterate_levels
from antmoot.core.errors import InputError

if TYPE_CHECKING:
    from jsonschema_rs import Validator

MAX_SCHEMA_VALUES = 20_000
MAX_SCHEMA_CHARACTERS = 500_000
MAX_EXPANDED_SUBSCHEMAS = 100_000
"""The size limit after each `$ref` is replaced by its target, which can double the size at every level."""
_MAX_REGEX_BACKTRACKS = 100_000
_CACHE_SIZE = 256
_IN_PLACE_KEYWORDS = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")

Schema = Mapping[str, Any]


def compile_schema(schema: Schema, name: str = "the schema") -> Validator:
    """Return the validator of a JSON Schema. It never loads a URL or a file.

    Args:
        schema: The schema. Each `$ref` must be a JSON Pointer into it.
        name: What error messages call the schema.

    Raises:
        InputError: The schema is invalid, or exceeds a limit of size or depth.
    """
    try:
        value_count = 0
        for depth, level in enumerate(iterate_levels(schema)):
            value_count += len(level)
            if depth > MAX_DEPTH:
                raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
            if value_count > MAX_SCHEMA_VALUES:
                raise ValueError(f"it has more than {MAX_SCHEMA_VALUES:,} values")
        return _compile_text(json.dumps(schema, allow_nan=False, ensure_ascii=False))
    except RecursionError as error:
        raise InputError(f"{name} is not valid: a chain of $ref is too long") from error
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not valid: {str(error).partition('\n')[0][:300]}") from error


@functools.lru_cache(_CACHE_SIZE)
def _compile_text(text: str) -> Validator:
    import jsonschema_rs

    if len(text) > MAX_SCHEMA_CHARACTERS:
        raise ValueError(f"it has more than {MAX_SCHEMA_CHARACTERS:,} characters")
    schema = json.loads(text)
    _check_references(schema)
    pattern_options = jsonschema_rs.FancyRegexOptions(backtrack_limit=_MAX_REGEX_BACKTRACKS)
    try:
        return jsonschema_rs.validator_for(schema, offline=True, pattern_options=pattern_options)
    except jsonschema_rs.ReferencingError as error:
        raise ValueError(str(error)) from error


def _check_references(root: Schema) -> None:
    """Raise `ValueError` if following the references could make validation exponential or endless."""
    subschemas = [node for level in iterate_levels(root) for node in level if isinstance(node, dict)]
    for node in subschemas:
        for keyword in ("$dynamicRef", "$recursiveRef", *(() if node is root else ("$id",))):
            if isinstance(node.get(keyword), str) and not (keyword == "$id" and node[keyword][:1] == "#"):
                raise ValueError(f"{keyword} is not supported in a subschema: use $ref with #/$defs/NAME")

    def get_targets(node: Schema) -> list[Any]:
        return [_resolve_reference(root, node["$ref"])] if isinstance(node.get("$ref"), str) else []

    def get_in_place_children(node: Schema) -> list[Any]:
        dependents = (node.get(keyword) for keyword in ("dependentSchemas", "dependencies"))
        return [
            *get_targets(node),
            *(node[keyword] for keyword in _IN_PLACE_KEYWORDS if keyword in node),
            *(list(dependent.values()) for dependent in dependents if isinstance(dependent, dict)),
        ]

    _check_expansion(subschemas, get_in_place_children, allows_cycles=False)
    _check_expansion([root], lambda node: [*get_targets(node), *node.values()], allows_cycles=True)


def _check_expansion(
    nodes: Iterable[Schema], get_children: Callable[[Schema], list[Any]], *, allows_cycles: bool
) -> None:
    sizes: dict[int, int] = {}

    def count_subschemas(node: Any) -> int:
        if isinstance(node, list):
            return sum(map(count_subschemas, node))
        if not isinstance(node, dict):
            return 0
        if id(node) not in sizes:
            sizes[id(node)] = 0
            sizes[id(node)] = 1 + count_subschemas(get_children(node))
        elif not sizes[id(node)] and not allows_cycles:
            raise ValueError("a $ref refers to itself with no property or item in between")
        if sizes[id(node)] > MAX_EXPANDED_SUBSCHEMAS:
            raise ValueError(f"its references expand to more than {MAX_EXPANDED_SUBSCHEMAS:,} subschemas")
        return sizes[id(node)]

    for node in nodes:
        count_subschemas(node)


def _resolve_reference(root: Schema, reference: str) -> Any:
    document, *tokens = unquote(reference).split("/")
    if document != "#":
        raise ValueError(f"$ref {reference!r} is not a pointer into the schema, such as #/$defs/NAME")
    node: Any = root
    try:
        for token in tokens:
            node = node[int(token) if isinstance(node, list) else token.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(f"$ref {reference!r} has no target") from error
    return node


def remove_defaults(value: Any, schema: Any, root: Schema) -> Any:
    """Return `value` without the properties that equal their default in `schema`, a part of `root`."""
    if not isinstance(schema, Mapping):
        return value
    if isinstance(schema.get("$ref"), str):
        value = remove_defaults(value, _resolve_reference(root, schema["$ref"]), root)
    # An optional type has one branch besides null. Other unions have no single set of defaults.
    if len(branches := [branch for branch in schema.get("anyOf", ()) if branch != {"type": "null"}]) == 1:
        value = remove_defaults(value, branches[0], root)
    if isinstance(value, list):
        return [remove_defaults(item, schema.get("items"), root) for item in value]
    if not isinstance(value, dict):
        return value
    properties = schema.get("properties", {})
    return {
        name: remove_defaults(item, properties.get(name), root)
        for name, item in value.items()
        if not _is_default(item, properties.get(name))
    }


def _is_default(value: Any, schema: Any) -> bool:
    has_default = isinstance(schema, Mapping) and "default" in schema
    return has_default and compute_json_key(value) == compute_json_key(schema["default"])
