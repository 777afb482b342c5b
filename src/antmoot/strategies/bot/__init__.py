import hashlib
import re
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from antmoot.answers import get_output_type
from antmoot.answers.game24 import find_puzzle
from antmoot.core.errors import BudgetExceededError
from antmoot.core.question import Question
from antmoot.core.run import Run
from antmoot.core.solution import Solution
from antmoot.core.strategy import Strategy
from antmoot.reasoning.attempts import (
    attempt,
    count_calls_within_budget,
    generate_auxiliary_text,
    suppress_model_error,
)
from antmoot.reasoning.drafts import prepare_with_draft
from antmoot.reasoning.programs import solve_with_program
from antmoot.reasoning.prompts import append_turn, format_question, opening
from antmoot.strategies.bot.templates import Template, TemplateStore, find_closest_template

TOP_P = 0.9
DISTILL_INSTRUCTION = (
    "Do not solve it yet. In one line, say what is given, any constraints, and what must be found."
)
ABSTRACT_INSTRUCTION = (
    "In one sentence, say what kind of problem this is. Then give the general method for all such "
    "problems in a few short steps, without this one's names or numbers."
)
LEARNING_WARNING = "the template store is still learning, so answers depend on the order of the questions"

PROSE_TEMPLATE = Template(
    description="Any question", steps="Recall the facts that matter, then reason from them."
)
PROCEDURE_TEMPLATE = Template(
    description="A problem with a standard method",
    steps="Name the rule that applies, apply it step by step, and check the result against the question.",
    category="procedure",
)
PROGRAM_TEMPLATE = Template(
    description="A calculation or a search",
    steps="Compute the answer from the given values, or try every possibility until one fits.",
    category="program",
)


class BoT(Strategy):
    """Buffer of Thoughts: distil the question, then solve it by the closest stored template.

    Yang et al., arXiv 2406.04271.
    """

    store: Path | None = None
    """The JSON file of templates. Without it, only the three generic templates are used."""
    learn: bool = False
    """Whether to add new templates to the store, creating it if necessary. If false, it is read-only."""
    threshold: float = Field(default=0.6, ge=0, le=1)
    """The cosine similarity at which a template matches a question, or duplicates a stored one (δ)."""
    programs: bool = True
    """Whether calculations are done by a generated program, in the sandbox."""
    repairs: int = Field(default=4, ge=0, le=100)
    """The maximum number of times that a failing program is sent back for repair."""
    temperature: float = Field(default=0.4, ge=0, le=2)
    """The sampling temperature of every call."""

    @model_validator(mode="after")
    def _require_store_for_learning(self) -> Self:
        if self.learn and not self.store:
            raise ValueError("learn=true requires a file for the templates: set store too")
        return self

    def get_output_paths(self) -> list[Path]:
        return [self.store] if self.store and self.learn else []

    async def load_resources(self, run: Run) -> None:
        await self._load_templates()

    async def solve(self, run: Run) -> Solution:
        templates, source = await self._load_templates(), _hash_source(run.question)
        if self.learn:
            run.warnings.add(LEARNING_WARNING)
        # A template that was derived from this question could leak its answer.
        candidates = [template for template in templates if template.source != source]

        summary = ""
        if count_calls_within_budget(run, 1):
            summary = await prepare_with_draft(run, lambda: self._distill_question(run))
        query = summary or run.question.text
        retrieved = await find_closest_template(run.embedder, query, candidates, self.threshold)
        template = retrieved or self._select_generic_template(run.question)
        run.details.update(template=template.description, retrieved=bool(retrieved), templates=len(templates))

        solution, applied_template = await self._apply_template(run, summary, template)
        if (store := self._get_store()) and self.learn and solution.is_valid and candidates == templates:
            derived = await self._derive_template(run, solution, applied_template, source)
            run.details["learned"] = bool(derived and await store.add(derived, run.embedder, self.threshold))
        return solution

    def _get_store(self) -> TemplateStore | None:
        return TemplateStore(self.store.expanduser()) if self.store else None

    async def _load_templates(self) -> list[Template]:
        if (store := self._get_store()) is None:
            return []
        if self.learn:
            await store.create()
        return store.load()

    async def _distill_question(self, run: Run) -> str:
        messages = opening(run.question, after=DISTILL_INSTRUCTION)
        return await generate_auxiliary_text(
            run, messages, "We are given that", temperature=self.temperature, purpose="distil"
        )

    def _select_generic_template(self, question: Question) -> Template:
        if self.programs and (question.kind == "number" or find_puzzle(question)):
            return PROGRAM_TEMPLATE
        return PROSE_TEMPLATE if question.kind in ("text", "open") else PROCEDURE_TEMPLATE

    async def _apply_template(self, run: Run, summary: str, template: Template) -> tuple[Solution, Template]:
        """Return the solution and the template used. A failed program falls back to `PROCEDURE_TEMPLATE`."""
        if template.category == "program":
            if solution := await self._try_program(run, _format_guidance(summary, template)):
                return solution, template
            template = PROCEDURE_TEMPLATE
        messages = opening(run.question, after=_format_guidance(summary, template))
        return await attempt(run, messages, temperature=self.temperature, top_p=TOP_P), template

    async def _try_program(self, run: Run, guidance: str) -> Solution | None:
        """Return a program's valid solution, or None if programs are disabled, unaffordable or fail."""
        if not self.programs or not get_output_type(run.question).supports_steps:
            return None
        if not (call_count := count_calls_within_budget(run, 1 + self.repairs)):
            return None
        solution = await suppress_model_error(
            run,
            solve_with_program(
                run, guidance, max_repairs=call_count - 1, temperature=self.temperature, top_p=TOP_P
            ),
        )
        return solution if solution and solution.is_valid else None

    async def _derive_template(
        self, run: Run, solution: Solution, applied_template: Template, source: str
    ) -> Template | None:
        messages = append_turn(opening(run.question), solution.reasoning, ABSTRACT_INSTRUCTION)
        try:
            text = await generate_auxiliary_text(
                run,
                messages,
                "This is a problem",
                temperature=self.temperature,
                until=("\n\n\n",),
                purpose="abstract",
            )
        except BudgetExceededError:  # The question is already answered, so only learning is skipped.
            return None
        description, *steps = re.split(r"(?<=\D[.!?])\s+|\n+", text, maxsplit=1)
        if not steps:
            return None
        return Template(
            description=description, steps=steps[0].strip(), category=applied_template.category, source=source
        )


def _format_guidance(summary: str, template: Template) -> str:
    return f"{summary}\nMethod: {template.steps}".strip()


def _hash_source(question: Question) -> str:
    """Return `Template.source` for a question. Stores hold this hash, so it is not `compute_question_id`."""
    return hashlib.sha256(" ".join(format_question(question).casefold().split()).encode()).hexdigest()[:16]
