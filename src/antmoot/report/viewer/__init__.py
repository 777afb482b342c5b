"""The viewer: a page that shows how a result was reached. The browser draws it, so it can update live."""

import html
from collections.abc import Callable

from pydantic.fields import FieldInfo

from antmoot.batch.results import compress_text
from antmoot.core.result import Result
from antmoot.report.viewer.rendering import render_viewer_page
from antmoot.strategies import STRATEGY_NAMES, get_strategy_class

CompressedResult = tuple[str, str]
"""A result without its trace, and the trace. Both are deflated, because every prompt repeats the question."""


def result_page(result: Result) -> str:
    """Render the viewer for one result.

    Args:
        result: The result to show, with its trace.

    Returns:
        An HTML document that needs no network access.
    """
    title = result.question.text[:80]
    return "".join(render_viewer_page("result", title=title, compressed_result=compress_result(result)))


def notebook_frame(result: Result) -> str:
    """Render the viewer in a sandboxed iframe, which cannot access the surrounding notebook."""
    return (
        '<iframe sandbox="allow-scripts" title="How the answer was reached"'
        f' style="width:100%;height:720px;border:0" srcdoc="{html.escape(result_page(result))}"></iframe>'
    )


def render_playground(is_option_allowed: Callable[[str, FieldInfo], bool] = lambda *_: True) -> str:
    """Render a form that sends a question to its own server and draws the search as it runs.

    Args:
        is_option_allowed: Selects the options that the form lists, by name and field.
    """
    catalog = {}
    for name in STRATEGY_NAMES:
        strategy_class = get_strategy_class(name)
        options = [
            (f"{option}={'...' if isinstance(field.default, tuple) else field.default}", field.description)
            for option, field in strategy_class.model_fields.items()
            if is_option_allowed(option, field)
        ]
        catalog[name] = {"summary": (strategy_class.__doc__ or "").partition("\n")[0], "options": options}
    return "".join(render_viewer_page("playground", allow_requests=True, strategies=catalog))


def compress_result(result: Result, compressed_trace: str | None = None) -> CompressedResult:
    """Compress `result` for embedding in a page. `compressed_trace`, if given, replaces its trace."""
    compressed_summary = compress_text(result.model_dump_json(exclude={"trace"}))
    return compressed_summary, compressed_trace or compress_text(result.trace.model_dump_json())
