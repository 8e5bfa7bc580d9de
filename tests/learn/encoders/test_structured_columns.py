"""Each kind through the estimators, the model file and the command line."""

import json
from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from PIL import Image

import nearkin as nk
from nearkin import files
from nearkin.cli import run_command
from nearkin.columns import Schema
from nearkin.data import ingest_table
from nearkin.learn.fit import fit_model
from nearkin.learn.plan import FitPlan
from nearkin.learn.settings import Settings
from tests.kind_samples import CELL_FACTORIES, LABELS, ROW_COUNT, make_column

pytestmark = pytest.mark.usefixtures("small_jobs_in_numpy")

parametrize_kinds = pytest.mark.parametrize("kind", CELL_FACTORIES)


def build_frame(columns):
    return ingest_table(columns).frame


def compute_accuracy(model, table):
    return np.mean(model.predict(table) == np.array(LABELS))


def list_part_descriptions(model):
    return [part.description for part in model.model_.encoder.scaler.structured_parts.parts]


@pytest.mark.parametrize(
    "kind", [kind for kind in CELL_FACTORIES if kind != "vector"]
)  # Bare vectors are a matrix.
def test_classifier_bare_list_survives_save_and_load(kind, tmp_path):
    model, queries = nk.Classifier().fit(make_column(kind), LABELS), make_column(kind, seed=1)
    assert [c.kind for c in model.schema_.columns] == [kind]
    assert compute_accuracy(model, queries) >= 0.95
    model.save(tmp_path / "m.nk")
    loaded = nk.load(tmp_path / "m.nk")
    np.testing.assert_array_equal(loaded.predict_proba(queries), model.predict_proba(queries))
    assert loaded.explain(queries[:3], top=2).equals(model.explain(queries[:3], top=2))


@parametrize_kinds
def test_classifier_structured_column_with_missing_values_outweighs_noise(kind):
    rng = np.random.default_rng(0)

    def make_table(seed):
        cells = [None if row == 5 else cell for row, cell in enumerate(make_column(kind, seed))]
        noise = {"noise": rng.normal(size=ROW_COUNT), "color": rng.choice(["red", "tan"], ROW_COUNT)}
        return pd.DataFrame({"item": pd.Series(cells, dtype=object), **noise})

    model = nk.Classifier(columns={"item": kind}).fit(make_table(0), LABELS)
    assert compute_accuracy(model, make_table(1)) >= 0.9
    assert model.schema_["item"].kind == kind
    assert np.isfinite(model.predict_proba(make_table(2).iloc[5:6])).all()


@parametrize_kinds
@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet", ".xlsx"])
def test_write_and_read_preserve_kind_and_distances(kind, suffix, tmp_path):
    table = build_frame({"image" if kind == "image" else "item": make_column(kind)[:24]})
    files.write_table(table, tmp_path / f"t{suffix}")
    reloaded = nk.read(tmp_path / f"t{suffix}")
    assert Schema.infer(reloaded).columns[0].kind == kind
    if kind != "series":  # Its kernels would be compiled for this alone.
        np.testing.assert_allclose(
            nk.neighbors(reloaded, k=1)["distance"], nk.neighbors(table, k=1)["distance"]
        )


@pytest.mark.parametrize("kind", ["text", "set", "graph", "vector"])
def test_cli_structured_column_is_profiled_fitted_and_explained(kind, tmp_path, capsys):
    data, model = str(tmp_path / "t.csv"), str(tmp_path / "m.nk")
    files.write_table(build_frame({"item": make_column(kind), "class": LABELS}), data)
    assert run_command(["profile", data, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["columns"][0]["kind"] == kind
    assert run_command(["fit", data, "--target", "class", "-o", model]) == 0
    assert run_command(["predict", model, data, "-o", str(tmp_path / "p.csv")]) == 0
    assert pl.read_csv(tmp_path / "p.csv")["prediction"].to_list() == LABELS
    for name in ("e.csv", "e.xlsx"):
        assert run_command(["predict", model, data, "--explain", "-o", str(tmp_path / name)]) == 0
    assert "neighbor.item" in nk.read(tmp_path / "e.csv").columns
    item_rows = [
        row for row in openpyxl.load_workbook(tmp_path / "e.xlsx")["Details"].values if row[0] == "item"
    ]
    assert sum(all(row[1:3]) for row in item_rows) == len(LABELS)  # the subject and its first comparable


def test_regressor_permuted_rows_and_columns_give_same_predictions():
    table = build_frame(
        {"words": make_column("text"), "tags": make_column("set"), "size": np.arange(ROW_COUNT) % 7}
    )
    y, queries = (
        np.random.default_rng(0).normal(size=ROW_COUNT),
        table.with_columns(words=pl.Series(make_column("text", 1))),
    )
    order = np.random.default_rng(1).permutation(ROW_COUNT)
    shuffled = nk.Regressor().fit(table[order].select(table.columns[::-1]), y[order])
    np.testing.assert_allclose(
        shuffled.predict(queries), nk.Regressor().fit(table, y).predict(queries), rtol=1e-9
    )


def test_loaded_model_without_image_files_still_explains(tmp_path):
    for directory, seed in (("train", 0), ("new", 1)):
        for row, (label, pixels) in enumerate(zip(LABELS, make_column("image", seed), strict=True)):
            (tmp_path / directory / label).mkdir(parents=True, exist_ok=True)
            image = Image.fromarray(pixels).resize((64, 48) if seed else (8, 8))
            image.convert("RGB" if row % 3 else "L").save(tmp_path / directory / label / f"{row}.png")
    train, queries = nk.read(tmp_path / "train"), nk.read(tmp_path / "new")
    nk.Classifier().fit(train.drop("label"), train["label"]).save(tmp_path / "m.nk")
    (tmp_path / "train").rename(tmp_path / "moved")
    model = nk.load(tmp_path / "m.nk")
    assert model.predict(queries).tolist() == queries["label"].to_list()
    explanation = model.explain(queries[:1], top=1)
    assert [name for name in explanation.columns if name.startswith("neighbor")] == ["neighbor.image"]
    assert explanation["neighbor.image"][0] in train["image"]
    with pytest.raises(nk.InputError, match="no image file"):
        model.predict(train)


def test_neighbors_across_antimeridian_use_great_circles():
    locations = {"lat": [10.0, 10.0, 10.0, None], "lon": [179.9, -179.9, 175.0, 3.0]}
    result = nk.neighbors(locations, k=1)
    assert result["row"][:2].to_list() == [1, 0]
    assert result["distance"][0] == pytest.approx(21.9, abs=0.05)
    named = nk.neighbors(locations | {"kg": [1, 900, 2, 3]}, k=1, metric="haversine")
    assert named["distance"].to_list() == result["distance"].to_list()


def test_neighbors_named_metric_selects_its_column():
    table = {"id": [1, 2, 3, 4], "name": ["kitten", "sitting", None, "null"], "age": [3, 50, 4, 9]}
    result = nk.neighbors(table, {"name": ["kitten"]}, k=3, metric="levenshtein")
    assert result["distance"].to_list() == [0, 3, 6]
    steps = {"t0": [0, 0], "t1": [1, 0], "t2": [2, 1], "t3": [2, 2]}
    assert nk.neighbors(steps, k=1, metric="dtw")["distance"].to_list() == [0, 0]
    with pytest.raises(nk.InputError, match="no column that khop can measure"):
        nk.neighbors(table, metric="khop")
    with pytest.raises(nk.InputError, match="text, which chebyshev cannot measure"):
        nk.neighbors({"text": make_column("text")}, metric="chebyshev")


def test_neighbors_equivalent_unicode_tokens_are_equal():
    result = nk.neighbors(
        {"tags": [["Cafe\u0301", "oat\xa0milk"], ["café", "oat milk"], ["aB1"], ["Ab1"]]}, k=1
    )
    assert result["distance"].to_list() == [0, 0, 1, 1]


def test_neighbors_empty_items_have_finite_distances():
    sets = nk.neighbors({"tags": [[], None, ["a", "b"]]}, k=2)
    assert sets["distance"][:2].to_list() == [0, 1]
    empty = {"nodes": [], "sources": [], "targets": []}
    graphs = nk.neighbors({"g": [empty, empty, {"nodes": ["C"], "sources": [], "targets": []}]}, k=2)
    assert graphs["distance"][:2].to_list() == [0, 3]


def test_part_selection_informative_position_selects_positional_metric():
    rng = np.random.default_rng(0)
    bases = rng.choice(list("ACGT"), (120, 20))
    model = nk.Classifier().fit(["".join(row) for row in bases], bases[:, 7] == "A")
    assert "position" in list_part_descriptions(model)[0]


def test_part_selection_moving_motif_selects_spectrum():
    rng = np.random.default_rng(0)
    bases = rng.choice(list("ACGT"), (60, 90))
    for row, start in zip(bases[::2], rng.integers(80, size=30), strict=True):
        row[start : start + 10] = list("GATTACAGAT")
    assert (
        "spectrum"
        in list_part_descriptions(nk.Classifier().fit(["".join(row) for row in bases], ["a", "b"] * 30))[0]
    )


def test_part_selection_shifted_shape_selects_dtw():
    rng = np.random.default_rng(0)
    steps = rng.normal(0, 0.01, (ROW_COUNT, 30))
    for row, start in enumerate(rng.integers(2, 24, ROW_COUNT)):
        steps[row, start : start + 3] += [1, 0, 1] if row % 2 else [0, 1.4, 0]
    assert list_part_descriptions(nk.Classifier().fit({"signal": list(steps)}, LABELS))[0].startswith("DTW")


@pytest.mark.parametrize(
    ("name", "target", "min_accuracy"),
    [("text/sms.tsv", "x0", 0.98), ("dna/splice.data", "x0", 0.92), ("graphs/MUTAG", "label", 0.85)],
)
def test_evaluate_real_data_reaches_min_accuracy(data, name, target, min_accuracy):
    assert nk.evaluate(nk.read(data / name), target=target).scores["accuracy"] >= min_accuracy


@pytest.mark.parametrize(
    ("name", "metric", "error"),
    [
        ("GunPoint_%s.txt", "euclidean", 0.0867),
        ("ECG200_%s.txt", "dtw", 0.23),
        ("ItalyPowerDemand_%s.ts", "dtw", 0.0496),
    ],
)
def test_evaluate_ucr_archive_matches_published_error(data, name, metric, error, capsys):
    train, test = (str(data / "timeseries" / (name % part)) for part in ("TRAIN", "TEST"))
    assert (
        run_command(
            ["evaluate", train, "--target", "label", "--test", test, "-k", "1", "--metric", metric, "--json"]
        )
        == 0
    )
    assert 1 - json.loads(capsys.readouterr().out)["scores"]["accuracy"] == pytest.approx(error, abs=1e-4)


def test_neighbors_single_words_use_edit_distance():
    assert nk.neighbors(["kitten", "sitting", "mitten", "fig"], k=1)["distance"].to_list() == [1, 3, 1, 5]


def test_regressor_validated_noise_text_gets_no_weight():
    rng = np.random.default_rng(0)
    notes = [" ".join(f"w{word}" for word in row) for row in rng.integers(50, size=(150, 6))]
    table = {"note": notes, "size": rng.normal(size=150)}
    plan = replace(FitPlan.from_size(150, 1), validates_structured_columns=True)
    assert fit_model(table, np.sin(3 * table["size"]), Settings(), plan=plan).importances.tolist() == [0, 1]
