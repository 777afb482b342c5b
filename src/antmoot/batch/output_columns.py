"""The columns that `run` adds to the input table."""

import json
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import Any

from antmoot.batch.results import RowResult
from antmoot.core.question import Question
from antmoot.core.result import Result

RESULT_COLUMNS = (
    "answer",
    "confidence",
    "cost",
    "tokens",
    "error",
    "calibrated",
    "unit",
    "best_guess",
    "runner_up",
)
MAX_FIELD_DEPTH = 3
"""A more deeply nested object is written as JSON text in one column."""
MAX_FIELD_COUNT = 500
"""If nested objects give more fields than this, only the top-level fields get columns."""

type FieldPath = tuple[str, ...]


def build_output_cells(
    question: Question, stored: RowResult | None, stop_reason: str | None
) -> dict[str, object]:
    """Return the added cells of one row. `stored` is None if the run stopped before the row finished."""
    cells: dict[str, object] = dict.fromkeys(RESULT_COLUMNS)
    cells |= _build_result_cells(stored) if stored else {"error": f"unfinished: {stop_reason}"}
    result = stored.result if stored else None
    for path in _list_fields(question.json_schema or {}):
        name = ".".join(path)
        while name in cells or f"{name}_confidence" in cells:
            name = f"answer.{name}"
        cells[name] = _get_field_value(result, path) if result else None
        cells[f"{name}_confidence"] = _get_field_confidence(result, path) if result else None
    return cells


def _build_result_cells(stored: RowResult) -> dict[str, object]:
    result = stored.result
    ranked_answers = iter(vote["answer"] for vote in result.votes)
    return {
        "answer": result.answer,
        "confidence": None if result.confidence is None else round(result.confidence, 4),
        "cost": None if result.usage.cost is None else round(result.usage.cost, 10),
        "tokens": result.usage.tokens,
        "error": stored.error or (f"no answer ({result.stop})" if result.answer is None else None),
        "calibrated": None if result.confidence is None else result.is_calibrated,
        "unit": result.unit,
        "best_guess": next(ranked_answers, result.answer),  # A version 1 result has no votes.
        "runner_up": next(ranked_answers, None),
    }


def _list_fields(schema: Mapping[str, Any]) -> list[FieldPath]:
    paths = list(islice(_iter_fields(schema, schema, MAX_FIELD_DEPTH), MAX_FIELD_COUNT + 1))
    return paths if len(paths) <= MAX_FIELD_COUNT else list(_iter_fields(schema, schema, 1))


def _iter_fields(schema: object, root: Mapping[str, Any], depth: int) -> Iterator[FieldPath]:
    """Yield the path of each property that has no properties of its own, down to `depth` levels."""
    if not depth or not isinstance(schema, Mapping):
        return
    container, _, definition_name = schema.get("$ref", "").removeprefix("#/").partition("/")
    definition = root.get(container, {}).get(definition_name) if definition_name else None
    properties = (definition if isinstance(definition, Mapping) else schema).get("properties", {})
    for name, property_schema in properties.items():
        nested_paths = _iter_fields(property_schema, root, depth - 1)
        yield from ((name, *path) for path in chain([next(nested_paths, ())], nested_paths))


def _get_field_value(result: Result, path: FieldPath) -> object:
    value = result.value
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value


def _get_field_confidence(result: Result, path: FieldPath) -> float | None:
    """Return the lowest confidence among the field, its members, and any parent that was voted on whole."""
    prefix = "".join(f"/{name.replace('~', '~0').replace('/', '~1')}" for name in path) + "/"
    confidences = [
        confidence
        for pointer, confidence in result.field_confidence.items()
        if f"{pointer}/".startswith(prefix) or prefix.startswith(f"{pointer}/")
    ]
    return round(min(confidences), 4) if confidences else None
