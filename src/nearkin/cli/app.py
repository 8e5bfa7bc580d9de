"""Assembling the Typer application from the commands."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Annotated

import typer

from nearkin.cli.commands.add import run_add
from nearkin.cli.commands.condense import run_condense
from nearkin.cli.commands.convert import run_convert
from nearkin.cli.commands.drift import run_drift
from nearkin.cli.commands.duplicates import run_duplicates
from nearkin.cli.commands.evaluate import run_evaluate
from nearkin.cli.commands.fit import run_fit
from nearkin.cli.commands.impute import run_impute
from nearkin.cli.commands.index import run_index
from nearkin.cli.commands.info import run_info
from nearkin.cli.commands.match import run_match
from nearkin.cli.commands.neighbors import run_neighbors
from nearkin.cli.commands.outliers import run_outliers
from nearkin.cli.commands.predict import run_predict
from nearkin.cli.commands.profile import run_profile
from nearkin.cli.commands.reduce import run_reduce
from nearkin.cli.commands.remove import run_remove
from nearkin.cli.commands.report import run_report
from nearkin.cli.commands.sample import run_sample
from nearkin.cli.commands.suspects import run_suspects
from nearkin.version import __version__
lazy from nearkin.cli.render.notes import show_notes_and_progress

type Command = Callable[..., None]

# In the order of the help.
COMMANDS: dict[str, Command] = {
    "evaluate": run_evaluate,
    "fit": run_fit,
    "predict": run_predict,
    "add": run_add,
    "remove": run_remove,
    "drift": run_drift,
    "info": run_info,
    "index": run_index,
    "neighbors": run_neighbors,
    "profile": run_profile,
    "impute": run_impute,
    "outliers": run_outliers,
    "duplicates": run_duplicates,
    "match": run_match,
    "suspects": run_suspects,
    "condense": run_condense,
    "convert": run_convert,
    "sample": run_sample,
    "reduce": run_reduce,
    "report": run_report,
}


def build_app(arguments: list[str]) -> typer.Typer:
    """Build the application. Declaring options is slow, so only the commands in `arguments` get theirs."""
    app = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,  # Importing Rich would double the time that the help takes.
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback()(_declare_global_options)
    for name, command in COMMANDS.items():
        callback = _wrap_command(command) if name in arguments else lambda: None
        app.command(name, help=inspect.getdoc(command))(callback)
    return app


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"nearkin {__version__}")
        raise typer.Exit


def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Predict a column from the nearest training rows, and show those rows.

    Give a file in any supported format, or - for standard input. Results go to standard output, as a table on
    a terminal and as CSV in a pipe. Notes go to standard error.

    \b
    Example:
      nearkin evaluate penguins.csv --target species
      nearkin fit penguins.csv --target species -o penguins.nk
      nearkin predict penguins.nk new.csv --explain
    """


def _wrap_command(command: Command) -> Command:
    """Return a callback that has one option for each field of a dataclass parameter of `command`."""
    parameters = inspect.signature(command).parameters
    flag_groups = {
        name: parameter.annotation
        for name, parameter in parameters.items()
        if isinstance(parameter.annotation, type) and dataclasses.is_dataclass(parameter.annotation)
    }

    def invoke_command(**values: object) -> None:
        for name, group in flag_groups.items():
            values[name] = group(
                **{field.name: values.pop(field.name) for field in dataclasses.fields(group)}
            )
        try:
            with show_notes_and_progress():
                command(**values)
        except BrokenPipeError:
            raise BrokenPipeError from None  # Without its errno, which Typer would turn into status 1.

    expanded = [parameter for name, parameter in parameters.items() if name not in flag_groups]
    for group in flag_groups.values():
        expanded += inspect.signature(group).parameters.values()
    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in expanded]
    invoke_command.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    invoke_command.__annotations__ = {parameter.name: parameter.annotation for parameter in expanded}
    return invoke_command
