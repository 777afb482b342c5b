"""Request fields that antmoot does not interpret: a model's `extra_body`, and a server client's fields."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any

RESERVED_FIELDS = frozenset({"model", "messages", "stream", "n", "max_tokens", "max_completion_tokens"})
"""The fields on which budgets and the parsing of replies depend."""

forwarded_fields: ContextVar[Mapping[str, Any]] = ContextVar("forwarded_fields", default=MappingProxyType({}))


@contextmanager
def forward_fields(fields: Mapping[str, Any]) -> Iterator[None]:
    """Add `fields` to every chat request that the block, or a task that it starts, sends to a server.

    They are not part of a journal's keys, so they must not affect the reply. Examples are `store` and
    `service_tier`. A server's rejection of one fails the call: it is never omitted.
    """
    token = forwarded_fields.set({name: fields[name] for name in fields.keys() - RESERVED_FIELDS})
    try:
        yield
    finally:
        forwarded_fields.reset(token)


def describe_settings(reasoning_effort: str | None, extra_body: Mapping[str, Any]) -> str:
    """Return the suffix of a model's identity. `extra_body` is hashed, because it may hold a secret."""
    suffix = f" reasoning_effort={reasoning_effort}" if reasoning_effort else ""
    if extra_body:
        digest = hashlib.sha256(json.dumps(extra_body, sort_keys=True).encode()).hexdigest()
        suffix += f" extra_body={digest[:16]}"
    return suffix


def merge_fields(body: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `body` with `overrides` applied. Nested objects are merged, and other values replaced."""
    merged = dict(body)
    for name, value in overrides.items():
        are_objects = isinstance(value, dict) and isinstance(merged.get(name), dict)
        merged[name] = merge_fields(merged[name], value) if are_objects else value
    return merged
