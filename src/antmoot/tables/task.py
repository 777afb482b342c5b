"""The task of a file: the prompt and the output type that all of its rows share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from antmoot.answers.declaration import declare_output
from antmoot.core.errors import InputError
from antmoot.core.question import Kind, Message, Question
from antmoot.tables.template import QuestionTemplate


@dataclass(frozen=True)
class TableTask:
    """The fields that every question of a table receives."""

    kind: Kind | None = None
    system: str | None = None
    template: QuestionTemplate | None = None
    labels: Sequence[str] = ()
    json_schema: Mapping[str, Any] | None = None
    output_annotation: object = None

    @classmethod
    def parse(
        cls,
        kind: Kind | None,
        system: str | None,
        template: str | None,
        labels: Sequence[str],
        output: object,
    ) -> Self:
        """Validate the options of a `QuestionSource`. Raise InputError if they are invalid or conflict."""
        if isinstance(labels, str):
            raise InputError(f"labels must be a list of strings, got the string {labels[:40]!r}")
        if labels and output is not None:
            raise InputError("labels (--label) and output (--schema) cannot both be set")
        parsed_template = None if template is None else QuestionTemplate.parse(template)
        if not labels and output is None and kind not in ("label", "json"):
            return cls(kind, system, parsed_template)
        declared = declare_output(Question("", kind=kind), list(labels) if labels else output)
        return cls(
            declared.kind,
            system,
            parsed_template,
            declared.labels,
            declared.json_schema,
            declared.output_annotation,
        )

    @property
    def declares_output(self) -> bool:
        """Whether the answers are labels or records."""
        return self.kind in ("label", "json")

    def apply_to(self, question: Question) -> Question:
        """Return `question` with the system prompt, and with the output type unless it has its own."""
        if self.system:
            question = replace(question, history=(Message("system", self.system), *question.history))
        if not self.declares_output:
            return question if question.kind or not self.kind else replace(question, kind=self.kind)
        return replace(
            question,
            kind=self.kind,
            labels=self.labels,
            json_schema=self.json_schema,
            output_annotation=self.output_annotation,
            is_kind_inferred=False,
        )
