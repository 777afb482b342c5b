"""Request types that several APIs share."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from antmoot.core.budget import Budget
from antmoot.core.question import Kind

MAX_LIST_ITEMS = 10_000
STREAM_RESPONSES: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {}}}}
"""The OpenAPI `responses` of a route that can stream."""

Seed = Annotated[int, Field(ge=-(2**63), lt=2**63)] | None


class StrictModel(BaseModel):
    """Rejects unknown fields."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class ExtensibleModel(StrictModel, extra="allow"):
    """Accepts unknown fields, because clients send vendor extensions."""


class SearchSettings(StrictModel):
    options: dict[str, Any] = {}
    """The strategy's options."""
    budget: Budget = Budget()
    """The limits for this request, at or below the server's."""
    kind: Kind | None = None
    """The kind of answer. By default it is detected from the question."""
