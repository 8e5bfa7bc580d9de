"""`nearkin info`."""

import json
import sys
from typing import Annotated

from typer import Argument

from nearkin.cli.options import JsonOption
from nearkin.errors import InputError
lazy from nearkin.cli.render.summaries import print_info
lazy from nearkin.learn.model import Model
lazy from nearkin.learn.summaries import describe_vote
lazy from nearkin.storage import load_object
lazy from nearkin.table_search import TableIndex


def run_info(
    path: Annotated[
        str, Argument(metavar="FILE", help="A file that `nearkin fit` or `nearkin index` wrote.")
    ],
    as_json: JsonOption = False,
) -> None:
    """Describe a saved model or table index: its identity, its metadata, its settings and its columns.

    \b
    Example:
      nearkin info penguins.nk --json
    """
    saved = load_object(path)
    if isinstance(saved, Model):
        metadata, settings = saved.describe_metadata(), saved.describe_settings()
        columns, summary = _describe_model_columns(saved), describe_vote(settings)
    elif isinstance(saved, TableIndex):
        metadata, settings = saved.metadata_, saved.settings_
        columns = _describe_index_columns(saved)
        summary = "\n".join(f"{name}: {value}" for name, value in settings.items() if value is not None)
    else:
        raise InputError(
            f"{path} holds no model or table index. Pass a file that `nearkin fit` or `index` wrote."
        )
    if as_json:
        print(json.dumps({"metadata": metadata, "settings": settings, "columns": columns}, indent=2))
    else:
        print_info(metadata, summary, columns, sys.stdout)


def _describe_model_columns(model: Model) -> list[dict[str, object]]:
    importances = dict(
        zip(model.schema.names if model.schema else (), model.importances.tolist(), strict=False)
    )
    return [
        {"column": column.name, "kind": column.kind, "importance": importances.get(column.name)}
        for column in (model.schema.used_columns if model.schema else ())
    ]


def _describe_index_columns(index: TableIndex) -> list[dict[str, object]]:
    """List every column whose cells the file holds."""
    if (schema := index.schema_) is None:
        return []
    kinds = {column.name: "not measured" if column.is_ignored else column.kind for column in schema.columns}
    if index.id is not None:
        kinds[schema[index.id].name] = "id"
    return [{"column": name, "kind": kinds[name]} for name in index.stored_columns]
