"""A choice between interpretations of a column's cells, and the keywords that override it."""

import shlex
from typing import Literal, NamedTuple

type Topic = Literal[
    "unit",
    "magnitude",
    "sign",
    "limit",
    "decimal separator",
    "date order",
    "century",
    "duration",
    "sentinel",
    "spellings",
    "declared type",
    "axes",
]


class ParsingDecision(NamedTuple):
    """How a column's cells are interpreted in one respect. `str` gives it as a message.

    Attributes
    ----------
    column : str
        The column's name.
    topic : str
        What was decided, such as "unit" or "century".
    description : str
        The interpretation that was chosen, as text.
    overrides : tuple of str
        The values of `columns=` and `--kind` that select another interpretation.
    """

    column: str
    topic: Topic
    description: str
    overrides: tuple[str, ...]

    def __str__(self) -> str:
        options = " or ".join(f"--kind {shlex.quote(f'{self.column}={value}')}" for value in self.overrides)
        return (
            f"In column {self.column!r}, {self.description}. For another interpretation, use {options} "
            f"(in Python, columns={{{self.column!r}: {self.overrides[0]!r}}})."
        )
