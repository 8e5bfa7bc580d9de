"""Inference and normalization of structured infer_kinds."""

import numpy as np
import polars as pl
import pytest

import nearkin as nk
from nearkin.columns import Schema, get_kind
from nearkin.columns.hog import compute_hog_features

pytestmark = pytest.mark.usefixtures("small_jobs_in_numpy")

ROW_COUNT = 60
RNG = np.random.default_rng(0)
GENRES = ["Action", "Comedy", "Drama", "Horror", "Crime", "War", "Music", "Sci-Fi"]


def make_cells(make_cell):
    return [make_cell(row) for row in range(ROW_COUNT)]


def infer_kinds(table, **columns):
    return [column.kind for column in Schema.describe_table(table, columns).columns]


def list_location_groups(schema):
    groups = get_kind("location").group_columns(schema.structured_columns)
    return sorted(tuple(column.name for column in group) for group in groups)


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("a", make_cells(lambda row: f"The parcel number {row} came a day late"), "text"),
        ("title", make_cells(lambda row: f"Lamp {row}x"), "text"),
        ("a", make_cells(lambda row: "今日は天気がとても良いですね" + chr(0x4E00 + row)), "text"),
        ("a", make_cells(lambda _: "|".join(RNG.choice(GENRES, RNG.integers(1, 5), replace=False))), "set"),
        ("a", make_cells(lambda row: str(GENRES[row % 5 :][: row % 4])), "set"),
        ("a", make_cells(lambda _: RNG.choice(["open", "read", "close"], 7).tolist()), "sequence"),
        ("calls", make_cells(lambda _: " ".join(RNG.choice(["open", "read", "close"], 9))), "sequence"),
        ("a", make_cells(lambda _: "".join(RNG.choice(list("acgt"), 12))), "sequence"),
        ("a", make_cells(lambda _: "".join(RNG.choice(list("ACDEFGHIKLMNPQRSTVWY"), 9))), "sequence"),
        ("a", make_cells(lambda _: str(RNG.normal(size=20).round(3))), "vector"),
        ("a", make_cells(lambda _: ";".join(map(str, RNG.normal(size=40).cumsum().round(2)))), "series"),
        ("a", make_cells(lambda row: RNG.normal(size=(5 + row % 3, 2))), "series"),
        ("location", make_cells(lambda row: f"({row / 2:.2f}, -{row:.2f})"), "location"),
        # Columns of ordinary tables, which are not structured.
        ("a", make_cells(lambda row: f"Smith, Mr. John {chr(65 + row % 26)}{row}"), "ignore"),
        ("a", make_cells(lambda row: f"{RNG.integers(1 << 60):032X}"), "ignore"),
        ("address", make_cells(lambda row: f"{row} Learned Pl, Durham, NC 27705"), "ignore"),
        ("a", make_cells(lambda row: f"poster{row}.jpg"), "ignore"),
        ("a", make_cells(lambda row: f"I agree with the statement to degree {row % 5}"), "nominal"),
        ("a", make_cells(lambda row: f"[{row % 4}0-{row % 4 + 1}0]"), "ordinal"),
        ("a", make_cells(lambda row: f"[{row % 4}, {row % 4 + 1}]"), "ordinal"),
        ("a", make_cells(lambda row: f"Town{row % 25}, State{row % 5}"), "nominal"),
        ("a", make_cells(lambda row: ["AA", "AG", "GG"][row % 3]), "nominal"),
        ("lat", make_cells(lambda row: row / 2), "interval"),
    ],
)
def test_infer_column_beside_numeric_column_gives_expected_kind(name, cells, kind):
    assert infer_kinds({name: cells, "kg": RNG.normal(size=ROW_COUNT)})[0] == kind


def test_location_columns_with_matching_names_are_paired():
    degrees = {name: RNG.uniform(-80, 80, 9) for name in ("PickupLat", "drop_lng", "PickupLon", "drop_lat")}
    assert list_location_groups(Schema.infer(degrees)) == [
        ("PickupLat", "PickupLon"),
        ("drop_lat", "drop_lng"),
    ]
    assert "location" not in infer_kinds({"delta_lat": [1.0, 9.0], "delta_lon": [3.0, 4.0]})
    assert infer_kinds({"lat": [1.0, 91.0], "lon": [3.0, 4.0]}) == ["interval", "interval"]
    assert infer_kinds({"lat": [1.0, 9.0], "lon": [3.0, 4.0]}, lat="ignore") == ["ignore", "interval"]


def test_location_columns_specified_by_user_are_paired():
    table = {"x": [120.0, 130.0], "y": [10.0, 20.0]}
    assert list_location_groups(Schema.infer(table, {"x": "location", "y": "location"})) == [("y", "x")]
    with pytest.raises(nk.InputError, match="only one coordinate"):
        Schema.infer(table, {"x": "location"})


@pytest.mark.parametrize(
    "kind", ["text", "string", "sequence", "set", "series", "vector", "graph", "image", "location"]
)
@pytest.mark.parametrize(
    "cells",
    [["a b", "c", None], [1.5, 2.0, 7.0], [[1, 2], [3], []], [{"a": 1}] * 3, [None] * 3, [True, False, True]],
)
def test_neighbors_any_kind_on_any_cells_returns_or_raises_input_error(kind, cells):
    try:
        actual = nk.neighbors({"^a$": cells}, k=1, columns={"^a$": kind})
    except nk.InputError as error:
        assert "^a$" in str(error) or "image file" in str(error)
    else:
        assert actual["distance"].is_finite().all()


def test_series_missing_steps_are_interpolated_or_trimmed():
    table = pl.DataFrame({"series": [[0.0, None, 2.0, None], [0.0, 1.0, 2.0], [5.0, 5.0, 5.0]]})
    assert nk.neighbors(table, k=1, metric="dtw")["distance"][0] == 0


def test_hog_features_random_images_match_scikit_image():
    hog = pytest.importorskip("skimage.feature").hog
    images = RNG.integers(0, 256, (3, 28, 28, 1)).astype(np.uint8)
    expected = [hog(image[..., 0].astype(float), 9, (4, 4), (2, 2)) for image in images]
    np.testing.assert_allclose(compute_hog_features(images) / 255, expected, atol=0.003)


def test_infer_ordinary_tables_find_only_location_columns(data):
    actual = {
        column.name
        for directory in ("tables", "numeric")
        for path in (data / directory).iterdir()
        if not path.name.endswith((".names", ".txt"))
        for column in Schema.infer(nk.read(path)).structured_columns
    }
    assert actual == {"latitude", "longitude"}
