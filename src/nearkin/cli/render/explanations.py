"""Printing explanations: for each query, a table of its own cells above those of its neighbors."""

import sys

import polars as pl

from nearkin.cli.render.tables import print_blocks
from nearkin.cli.render.terminal import print_message
from nearkin.data import Table
from nearkin.learn.explanation_summary import MAX_QUERIES, ExplanationLayout
from nearkin.learn.model import Model


def print_explanations(model: Model, explanations: pl.DataFrame, queries: Table | None) -> None:
    """Print the explanations of the first queries. `queries` is None if their cells are not available."""
    layout = ExplanationLayout.from_model(model, queries)
    print_blocks(layout.summarize_explanations(explanations).blocks, sys.stdout)
    if explanations["query"][-1] >= MAX_QUERIES:
        print_message(f"Showing the first {MAX_QUERIES} rows. For all of them, use -o FILE or a pipe.")
