"""The text that `ask` prints."""

from antmoot.cli.output import format_detailed_usage
from antmoot.core.result import STOP_DESCRIPTIONS, Result
from antmoot.core.terminal import format_percent

LABEL_WIDTH = 11


def format_result(result: Result) -> str:
    """Format the reasoning, followed by the answer and its summary."""
    # The reasoning ends with the answer, so it is withheld together with it.
    reasoning = "" if result.is_withheld else result.reasoning.strip()
    calibration = "" if result.is_calibrated else " (uncalibrated)"
    field_confidences = (
        f"{pointer.removeprefix('/')} {format_percent(confidence)}"
        for pointer, confidence in result.field_confidence.items()
    )
    fields = {
        "Confidence": None if result.confidence is None else format_percent(result.confidence) + calibration,
        "Fields": ", ".join(field_confidences),
        "Stopped": STOP_DESCRIPTIONS.get(result.stop, result.stop),
        "Cost": f"{format_detailed_usage(result.usage)}, {result.seconds:.1f} s",
    }
    lines = [] if result.answer == reasoning else [_format_answer(result)]
    lines += [_format_field(label, text) for label, text in fields.items() if text]
    return "\n\n".join(filter(None, [reasoning, "\n".join(lines)]))


def _format_field(label: str, text: str) -> str:
    return f"{label:<{LABEL_WIDTH}} {text}"


def _format_answer(result: Result) -> str:
    if not result.answer:
        withheld_text = "withheld (use --json or --html to see the reasoning)"
        return _format_field("Answer", withheld_text if result.is_withheld else "none")
    if "\n" in result.answer:  # The lines are not indented, so that code can be copied.
        return f"Answer\n{result.answer}\n"
    return _format_field("Answer", result.answer_with_unit or result.answer)
