"""Version-1 migrations: preparation steps, imputation and outlier models."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nearkin.arrays.hashing import mix_bits
from nearkin.storage.migrations.migration import Migration
from nearkin.storage.saved_object import SavedObject, State


def migrate_step(state: State, convert_fitted_state: Callable[[Any], object] | None = None) -> State:
    """Version 1 saved `vars(step)`. Only `origins_` showed that a fit had completed."""
    parameters = {name: value for name, value in state.items() if not name.endswith("_")}
    if "origins_" not in state:
        return parameters | dict.fromkeys(("schema", "fitted_state", "output_names", "origins"))
    return parameters | {
        "schema": state["schema_"],
        "fitted_state": convert_fitted_state(state["learned_"])
        if convert_fitted_state
        else state["learned_"],
        "output_names": state["names_"],
        "origins": state["origins_"],
    }


def _convert_column_corrections(states: dict[str, State]) -> dict[str, SavedObject]:
    return {
        name: SavedObject(
            "column_correction", {"sentinels": state["codes"], "fill_value": state.get("filling")}
        )
        for name, state in states.items()
    }


def _convert_table_projection(pair: tuple[SavedObject, SavedObject]) -> SavedObject:
    return SavedObject("table_projection", {"layout": pair[0], "projection": pair[1]})


def _convert_text_projections(pairs: dict[str, tuple[SavedObject, SavedObject]]) -> dict[str, SavedObject]:
    return {
        name: SavedObject("text_projection", {"vocabulary": vocabulary, "projection": projection})
        for name, (vocabulary, projection) in pairs.items()
    }


def _migrate_imputation_model(state: State) -> State:
    """Reproduce version 1's row shuffle, which decides the tuning sample and so the imputed values."""
    matrix = state["matrix"]
    keys = np.zeros(len(matrix), np.uint64)
    for position, values in enumerate(matrix.T):
        keys = mix_bits(
            keys + np.unique(values, return_inverse=True)[1].astype(np.uint64) + np.uint64(position)
        )
    order = np.argsort(keys)
    occurrences = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return state | {"shuffled_rows": order[np.argsort(mix_bits(keys[order] + occurrences.astype(np.uint64)))]}


def _build_step_migration(tag: str, convert_fitted_state: Callable[[Any], object] | None = None) -> Migration:
    return Migration(tag, convert=partial(migrate_step, convert_fitted_state=convert_fitted_state))


MIGRATIONS: dict[str, Migration] = {
    "learn.cleaning.density.Density": Migration(
        "density_model", {"radii": "k_distances", "reaches": "mean_reachabilities"}
    ),
    "learn.cleaning.imputing.Filler": Migration("imputation_model", convert=_migrate_imputation_model),
    "learn.cleaning.oddness.Oddness": Migration(
        "outlier_model", {"ruler": "encoder", "of_row": "point_indices"}
    ),
    "prepare.chain.Chain": Migration("step_chain"),
    "prepare.cleaning.Clean": _build_step_migration("clean_step", _convert_column_corrections),
    "prepare.counts.Neighborhoods": _build_step_migration("neighborhoods_step"),
    "prepare.counts.Spectra": _build_step_migration("spectra_step"),
    "prepare.counts.Terms": _build_step_migration("terms_step"),
    "prepare.counts.Vocabulary": Migration("vocabulary"),
    "prepare.numbers.Bins": _build_step_migration("bins_step"),
    "prepare.numbers.OneHot": _build_step_migration("one_hot_step"),
    "prepare.numbers.Scale": _build_step_migration("scale_step"),
    "prepare.reducing.LSA": _build_step_migration("lsa_step", _convert_text_projections),
    "prepare.reducing.PCA": _build_step_migration("pca_step", _convert_table_projection),
    "prepare.reducing.Projection": Migration(
        "projection", {"axes": "components", "shares": "explained_variance_ratio"}
    ),
    "prepare.reducing.SVD": _build_step_migration("svd_step", _convert_table_projection),
    "prepare.scaling.Scaler": Migration(
        "scaler", {"name": "method", "spreads": "scales", "ladders": "rank_tables"}
    ),
    "prepare.signals.Coordinates": _build_step_migration("coordinates_step"),
    "prepare.signals.Fourier": _build_step_migration("fourier_step"),
    "prepare.signals.SAX": _build_step_migration("sax_step"),
    "prepare.signals.Wavelets": _build_step_migration("wavelets_step"),
}
