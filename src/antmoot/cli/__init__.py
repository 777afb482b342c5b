"""The command-line interface. Commands import their dependencies lazily, which keeps `--help` fast."""

import io
import json
import sys
import threading
from typing import Annotated

import typer

from antmoot.cli.ask import ask_question
from antmoot.cli.eval import evaluate_strategies
from antmoot.cli.options import normalize_ray_flag
from antmoot.cli.output import print_status
from antmoot.cli.reproduce import reproduce_experiment
from antmoot.cli.run import answer_file
from antmoot.cli.serve import serve_api
from antmoot.cli.signals import interrupt_on_sigterm
from antmoot.cli.strategies import list_strategies
from antmoot.cli.train import train
from antmoot.cli.view import view_results
from antmoot.core.errors import AntmootError

SIGINT_EXIT_STATUS, SIGTERM_EXIT_STATUS = 130, 143

app = typer.Typer(
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("ask")(ask_question)
app.command("run")(answer_file)
app.command("serve")(serve_api)
app.command("view")(view_results)
app.command("strategies")(list_strategies)
app.command("reproduce")(reproduce_experiment)
app.command("eval")(evaluate_strategies)
app.add_typer(train)


@app.callback(invoke_without_command=True)
def _handle_global_flags(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version and exit.")] = False,
) -> None:
    """Get more correct answers per token from any language model."""
    if version:
        from importlib import metadata

        typer.echo(f"antmoot {metadata.version('antmoot')}")
        raise typer.Exit
    if not context.invoked_subcommand:
        typer.echo(context.get_help())
    elif context.invoked_subcommand != "serve":  # The server drains its requests on SIGTERM.
        context.with_resource(interrupt_on_sigterm(context.obj))


def main(arguments: list[str] | None = None) -> int:
    """Run the command line `arguments` (default: `sys.argv[1:]`) and return the exit status.

    An error is printed as one line on standard error and, with `--json`, as a document on standard output.
    """
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):  # On Windows, redirected output defaults to a code page.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    result_json, terminated = None, threading.Event()
    try:
        exit_status: int = (
            app(normalize_ray_flag(arguments), prog_name="antmoot", standalone_mode=False, obj=terminated)
            or 0
        )
        if exit_status != SIGINT_EXIT_STATUS:
            return exit_status
        exit_status, message = (
            (SIGTERM_EXIT_STATUS, "terminated") if terminated.is_set() else (exit_status, "interrupted")
        )
    except typer.TyperException as error:
        exit_status, message = error.exit_code, error.format_message()
    except AntmootError as error:
        exit_status, message = error.exit_status, "; ".join([str(error), *getattr(error, "__notes__", ())])
        result_json = error.result.model_dump_json() if error.result else None
    except OSError as error:
        exit_status, message = 1, str(error)
    print_status(f"antmoot: {' '.join(message.split())}")
    if "--json" in arguments:
        typer.echo(result_json or json.dumps({"answer": None, "stop": "error", "error": message}))
    return exit_status
