"""Builds the fields that a response's `antmoot` object takes from a search's `Result`."""

from typing import Any

from antmoot.answers import get_output_type
from antmoot.answers.outputs.verbatim import VerbatimOutput
from antmoot.core.result import Result


async def summarize_result(result: Result) -> dict[str, Any]:
    """Return the answer, its confidence and the votes, with each whole reply reduced to its value."""
    output_type = get_output_type(result.question)
    summary = result.model_dump(include={"confidence", "stop", "seed"}) | {"calibrated": result.is_calibrated}
    if not output_type.is_comparable:  # The answer and the votes would repeat whole replies.
        return summary

    async def extract_value(text: str | None, unit: str | None = None) -> tuple[str | None, str | None]:
        if not text or not isinstance(output_type, VerbatimOutput):
            return text, unit
        value = await output_type.inferred_type.parse_text(text)
        return (value.text, value.unit) if value else (text, unit)

    answer, unit = await extract_value(result.answer, result.unit)
    votes = [
        {**vote, "answer": " ".join(filter(None, await extract_value(vote["answer"])))}
        for vote in result.votes
    ]
    return summary | {
        "answer": answer,
        "unit": unit,
        "votes": votes,
        "field_confidence": result.field_confidence,
    }
