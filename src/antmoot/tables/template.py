"""Question templates, whose `{column}` placeholders are replaced by cells. Nothing is evaluated."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from antmoot.core.errors import InputError
from antmoot.core.question import MAX_CHARACTERS

_TOKEN = re.compile(r"(\{\{|\}\}|\{[^{}]*\}|[{}])")
_ESCAPE_HINT = "write {{ and }} for literal braces"


@dataclass(frozen=True)
class QuestionTemplate:
    """A parsed template. `literals` has one more item than `column_names`, and the two alternate."""

    literals: Sequence[str]
    column_names: Sequence[str]

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `text`. Raise InputError if it has an unmatched brace or no placeholder."""
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"the template is too long: the limit is {MAX_CHARACTERS:,} characters")
        literals: list[list[str]] = [[]]
        column_names = []
        for index, token in enumerate(_TOKEN.split(text)):
            if index % 2 == 0:
                literals[-1].append(token)
            elif token in ("{{", "}}"):
                literals[-1].append(token[0])
            elif (name := token[1:-1].strip()) and not name.startswith('"'):
                column_names.append(name)
                literals.append([])
            else:
                raise InputError(f"the template has {token[:40]!r}, which names no column: {_ESCAPE_HINT}")
        if not column_names:
            raise InputError("the template has no {column} placeholder, so every question would be the same")
        return cls(["".join(parts) for parts in literals], column_names)

    def render(self, texts_by_name: Mapping[str, str]) -> str:
        """Substitute each column's text. The result is empty if all of them are."""
        texts = [texts_by_name[name] for name in self.column_names]
        if sum(map(len, texts)) > MAX_CHARACTERS:
            raise InputError(f"the question is too long: the limit is {MAX_CHARACTERS:,} characters")
        if not any(texts):
            return ""
        return "".join(
            literal + text for literal, text in zip(self.literals, [*texts, ""], strict=True)
        ).strip()
