"""The template store of Buffer of Thoughts: one JSON file that questions and processes can share."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel, Field, ValidationError

from antmoot.core.errors import InputError
from antmoot.core.files import describe_document_error, write_atomically
from antmoot.core.ports import Embedder

LOCK_TIMEOUT_SECONDS = 30


class Template(BaseModel, frozen=True, extra="forbid"):
    """A general method for one type of problem."""

    description: str = Field(min_length=1)
    """The type of problem. Retrieval compares the embedding of this text."""
    steps: str
    category: Literal["prose", "procedure", "program"] = "prose"
    source: str = ""
    """A hash of the question that the template was derived from."""


class _TemplateDocument(BaseModel, extra="forbid"):
    version: Literal[1]
    templates: list[Template]


@dataclass(frozen=True)
class TemplateStore:
    """A JSON file of templates. Writes are atomic and use optimistic concurrency control."""

    path: Path

    def load(self) -> list[Template]:
        """Return the stored templates. Decoding is strict, because `add` writes them back."""
        with self._wrap_errors():
            return _TemplateDocument.model_validate_json(self.path.read_text("utf-8-sig")).templates

    async def create(self) -> None:
        """Create an empty store, unless the file exists."""
        if not self.path.exists():
            await asyncio.to_thread(self._compare_and_swap, None, [])

    async def add(self, template: Template, embedder: Embedder, threshold: float) -> bool:
        """Store `template` unless a similar one exists, and return whether it was stored.

        If another writer modifies the file first, the comparison is repeated.
        """
        while True:
            templates = self.load()
            if await find_closest_template(embedder, template.description, templates, threshold):
                return False
            if await asyncio.to_thread(self._compare_and_swap, templates, [*templates, template]):
                return True

    def _compare_and_swap(self, expected: list[Template] | None, templates: list[Template]) -> bool:
        """Write `templates` atomically if the file still holds `expected`. None means that it is absent."""
        path = self.path.resolve()
        with self._wrap_errors(), FileLock(f"{path}.lock", LOCK_TIMEOUT_SECONDS):
            if (self.load() if path.exists() else None) != expected:
                return False
            document = _TemplateDocument(version=1, templates=templates)
            with write_atomically(path) as partial_path:
                partial_path.write_text(document.model_dump_json(indent=2), "utf-8")
            return True

    @contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        try:
            yield
        except ValidationError as error:
            reason = describe_document_error(error, self.path)
            raise InputError(f"cannot use the template store: {reason}") from error
        except (OSError, UnicodeError) as error:
            raise InputError(f"cannot use the template store {self.path}: {error}") from error


async def find_closest_template(
    embedder: Embedder, text: str, templates: Sequence[Template], threshold: float
) -> Template | None:
    """Return the template whose description is closest to `text`, if their cosine reaches `threshold`."""
    if not templates:
        return None
    vectors = await embedder.embed([text, *(template.description for template in templates)])
    similarities = vectors[1:] @ vectors[0]
    return templates[int(similarities.argmax())] if similarities.max() >= threshold else None
