"""Reference pages for the commands, from the Typer application that also prints their help."""

import dataclasses
import inspect
import re
import textwrap

import typer
from reference_page import ReferencePage

from nearkin.cli.app import COMMANDS, build_app
from nearkin.cli.options import ReadFlags

READ_OPTION_NAMES = {field.name for field in dataclasses.fields(ReadFlags)}


def build_pages() -> list[ReferencePage]:
    group = typer.main.get_command(build_app(list(COMMANDS)))
    return [build_page(f"nearkin {name}", group.commands[name]) for name in COMMANDS]


def build_page(title: str, command: typer.core.TyperCommand) -> ReferencePage:
    context = typer.Context(command, info_name=title)
    description, *preformatted_sections = inspect.cleandoc(command.help).split("\b\n")
    usage_line = " ".join([title, *command.collect_usage_pieces(context)])
    blocks = [
        format_option_names(description),
        format_code(re.sub("[{}]", "", usage_line), "text"),
    ]
    for section in preformatted_sections:
        label, _, lines = section.partition(":\n")
        language = "sh" if label == "Example" else "text"
        blocks += [format_heading(label), format_code(textwrap.dedent(lines), language)]
    records_by_heading: dict[str, list[tuple[str, str]]] = {}
    for parameter in command.params:
        is_for_reading = parameter.name in READ_OPTION_NAMES
        heading = "Options for reading" if is_for_reading else f"{parameter.param_type_name.title()}s"
        usage, text = parameter.get_help_record(context)
        records_by_heading.setdefault(heading, []).append((re.sub(" <.*str.*>$", "", usage), text))
    for heading, records in records_by_heading.items():
        blocks += [format_heading(heading), format_records(records)]
    return ReferencePage(
        section="Commands",
        title=title,
        file_stem=title.replace(" ", "-"),
        docstring=description,
        body="\n\n".join(blocks),
        mentions=(title,),
    )


def format_heading(heading: str) -> str:
    return f"{heading}\n{'-' * len(heading)}"


def format_code(code: str, language: str) -> str:
    return f".. code-block:: {language}\n\n{textwrap.indent(code, '   ')}"


def format_records(records: list[tuple[str, str]]) -> str:
    """Return a table of each argument or option beside its help."""
    rows = [
        f"   * - `{usage}`\n     - {format_option_names(' '.join(text.split()))}" for usage, text in records
    ]
    return "\n".join([".. list-table::", "   :class: command-options", "", *rows])


def format_option_names(text: str) -> str:
    """Mark the option names in help text as code, except in what is already marked."""
    return re.sub(
        r"(`.*?`)|(?<=[ (])--?[a-z][\w-]*", lambda match: match[1] or f"`{match[0]}`", text, flags=re.S
    )
