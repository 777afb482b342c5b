"""Output types: each has the prompt, the parser and the equivalence of one kind of answer."""

from dataclasses import replace

from antmoot.answers.choices import split_choices
from antmoot.answers.classification import has_fixed_prompt, is_undetermined, recognise
from antmoot.answers.outputs.base import OutputType
from antmoot.answers.outputs.choice import ChoiceOutput
from antmoot.answers.outputs.code import CodeOutput
from antmoot.answers.outputs.json import JsonOutput
from antmoot.answers.outputs.label import LabelOutput
from antmoot.answers.outputs.math import MathOutput
from antmoot.answers.outputs.number import NumberOutput
from antmoot.answers.outputs.open import OpenOutput
from antmoot.answers.outputs.text import TextOutput
from antmoot.answers.outputs.tool_calls import ToolCallsOutput
from antmoot.answers.outputs.undetermined import UndeterminedOutput
from antmoot.answers.outputs.verbatim import VerbatimOutput
from antmoot.core.question import Kind, Question

__all__ = ["OUTPUT_TYPES", "OutputType", "get_output_type"]

OUTPUT_TYPES: dict[Kind, type[OutputType]] = {
    "number": NumberOutput,
    "math": MathOutput,
    "choice": ChoiceOutput,
    "text": TextOutput,
    "open": OpenOutput,
    "code": CodeOutput,
    "label": LabelOutput,
    "json": JsonOutput,
    "tools": ToolCallsOutput,
}


def get_output_type(question: Question) -> OutputType:
    """Return the output type of a question.

    Args:
        question: The question. If it has no `kind`, one is inferred.

    Raises:
        InputError: The question's kind is "choice" and it has no options.
    """
    question = recognise(question)
    assert question.kind
    if has_fixed_prompt(question):
        inferred_type = _infer_output_type(question)
        return (
            VerbatimOutput(question, inferred_type) if inferred_type.is_comparable else OpenOutput(question)
        )
    if is_undetermined(question):
        return UndeterminedOutput(question)
    return OUTPUT_TYPES[question.kind](question)


def _infer_output_type(question: Question) -> OutputType:
    """Return the type that `question` would have without the caller's prompt."""
    kind = None if question.is_kind_inferred and split_choices(question.text) else question.kind
    return get_output_type(replace(question, history=(), kind=kind, is_prompt_fixed=False))
