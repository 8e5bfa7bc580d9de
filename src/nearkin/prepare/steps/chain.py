"""A sequence of steps, in which each step knows the kinds of the columns that earlier steps created."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from nearkin.columns import ColumnOverrides, KindOverride
from nearkin.data import ColumnLike, Table, find_column
from nearkin.prepare.steps.base import Step
from nearkin.prepare.steps.registry import resolve_step


@dataclass(frozen=True, eq=False)
class StepChain:
    """Fitted copies of some steps. `kinds` is the `columns=` option that describes the chain's output."""

    steps: tuple[Step, ...]
    kinds: dict[str, KindOverride]

    @classmethod
    def fit(
        cls,
        steps: Step | str | Sequence[Step | str],
        table: Table,
        y: ColumnLike | None = None,
        columns: ColumnOverrides | None = None,
    ) -> tuple[Self, Table]:
        """Fit copies of `steps` in order. Return the chain, and `table` transformed."""
        kinds, fitted_steps = _resolve_column_names(columns, table), []
        for template in map(resolve_step, [steps] if isinstance(steps, Step | str) else steps):
            kinds |= _resolve_column_names(template.columns, table)
            step = replace(template, columns=kinds or None)
            table = step.fit_transform_table(table, y)
            step.columns = template.columns
            kinds = {name: kinds[name] for name in table.column_names if name in kinds}
            if step.output_kind:
                kinds |= dict.fromkeys(step.origins_, step.output_kind)
            fitted_steps.append(step)
        return cls(tuple(fitted_steps), kinds), table

    def transform(self, table: Table) -> Table:
        for step in self.steps:
            table = step.transform_table(table)
        return table

    def trace_origins(self, name: str) -> dict[str, float]:
        """Return the fraction of the output column `name` that comes from each of the chain's inputs."""
        fractions = {name: 1.0}
        for step in reversed(self.steps):
            input_fractions: defaultdict[str, float] = defaultdict(float)
            for output_name, output_fraction in fractions.items():
                for input_name, fraction in step.origins_.get(output_name, {output_name: 1.0}).items():
                    input_fractions[input_name] += output_fraction * fraction
            fractions = dict(input_fractions)
        return fractions


def _resolve_column_names(columns: ColumnOverrides | None, table: Table) -> dict[str, KindOverride]:
    """Key `columns` by exact column names, since positions change from step to step."""
    names = table.column_names
    return {find_column(names, str(name)): kind for name, kind in (columns or {}).items()}
