"""`antmoot ask`: answer one question."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from antmoot.cli import flags
from antmoot.cli.files import check_output_path, read_json_file, read_text_file
from antmoot.cli.options import BudgetFlags, FunctionFlags, TaskFlags, expand_flag_groups
from antmoot.cli.output import print_status, print_warnings, show_question_progress
from antmoot.cli.strategy_options import StrategyFlags
from antmoot.core.errors import AntmootError, InputError
from antmoot.core.terminal import escape_control_characters

if TYPE_CHECKING:
    from antmoot.core.result import Result

STDIN_PATH = Path("/dev/stdin")
"""Where it exists, this resolves to the file from which standard input is redirected."""


@expand_flag_groups
def ask_question(
    question: Annotated[str, typer.Argument(help="Answer this question. Pass - to read standard input.")],
    *,
    strategy_name: flags.StrategyFlag = None,
    assignments: flags.OptionsFlag = None,
    models: flags.ModelsFlag = None,
    base_url: flags.BaseUrlFlag = None,
    config: flags.ConfigFlag = None,
    strategy_flags: StrategyFlags,
    function_flags: FunctionFlags,
    choices: Annotated[
        list[str] | None,
        typer.Option(
            "--choice", help="Add a choice to a multiple-choice question. Repeat the flag for each."
        ),
    ] = None,
    context_paths: Annotated[
        list[Path] | None,
        typer.Option(
            "--context",
            exists=True,
            dir_okay=False,
            help="Add this text file as context. Repeat the flag for several.",
        ),
    ] = None,
    task_flags: TaskFlags,
    tools_path: Annotated[
        Path | None,
        typer.Option(
            "--tools",
            metavar="FILE",
            help="Offer the model the functions in this JSON list, in OpenAI's format. None is executed.",
        ),
    ] = None,
    budget_flags: BudgetFlags,
    concurrency: flags.ConcurrencyFlag = None,
    replay: flags.ReplayFlag = None,
    seed: flags.SeedFlag = 0,
    html_path: Annotated[
        Path | None,
        typer.Option(
            "--html", dir_okay=False, metavar="FILE", help="Also write the reasoning trace to this HTML file."
        ),
    ] = None,
    as_json: flags.JsonFlag = False,
) -> None:
    """Answer one question."""
    from antmoot.cli.result_text import format_result
    from antmoot.core.question import Question
    from antmoot.engine import solve

    strategy = strategy_flags.build_strategy(strategy_name, assignments)
    if html_path:  # Fail before any model call.
        from antmoot.report.writer import validate_page_path

        validate_page_path(html_path)
        input_paths = [config, tools_path, STDIN_PATH if question == "-" else None, *task_flags.get_paths()]
        input_paths += [*(context_paths or ()), *(replay or ()), *strategy.get_input_paths().values()]
        check_output_path("--html", html_path, input_paths)
    labels = task_flags.load_labels()
    if choices and (labels or task_flags.schema_path or tools_path):
        raise InputError("--choice cannot be combined with --label, --labels, --schema or --tools")
    parsed_question = Question(
        read_text_file(None, "standard input") if question == "-" else question,
        choices=choices or (),
        context=[read_text_file(path, f"--context {path}") for path in context_paths or ()],
        kind=task_flags.kind.value if task_flags.kind else "label" if labels else None,
        labels=labels,
    )
    with show_question_progress() as on_event:
        result = solve(
            parsed_question,
            strategy,
            system=task_flags.load_system_prompt(),
            output=task_flags.load_schema(),
            tools=read_json_file(tools_path, "--tools", list) if tools_path else (),
            check=function_flags.import_check(),
            key=function_flags.import_key(),
            model=models,
            base_url=base_url,
            config=config,
            concurrency=concurrency,
            budget=budget_flags.to_budget(),
            replay=replay or (),
            seed=seed,
            on_event=on_event,
        )
    print_warnings([*result.warnings, *filter(None, [result.error])])
    typer.echo(result.model_dump_json() if as_json else escape_control_characters(format_result(result)))
    if html_path:
        _write_page(result, html_path)
    if result.answer is None:
        raise typer.Exit(1)


def _write_page(result: Result, path: Path) -> None:
    """Write the HTML page. An error is handled here, because `main` would print a second JSON document."""
    from antmoot.report.writer import save_result

    try:
        print_status(f"Wrote {save_result(result, path)}.")
    except AntmootError as error:
        print_status(f"antmoot: {error}")
        raise typer.Exit(1) from error
