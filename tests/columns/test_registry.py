"""Custom kinds work in every call once they are registered."""

import numpy as np
import pytest

import nearkin as nk
from nearkin.columns import (
    Kind,
    MetricCandidate,
    Schema,
    StructuredKind,
    list_kinds,
    list_kinds_for_metric,
    register_kind,
    unregister_kind,
)
from nearkin.distances.strings import Levenshtein

pytestmark = pytest.mark.usefixtures("small_jobs_in_numpy")

LABELS = ["a", "b"] * 20


class BarcodeKind(StructuredKind):
    name = "barcode"
    expected_cells = "codes such as 'BC-0412'"

    def detect_column(self, column):
        is_barcode = column.dtype == "text" and column.values.str.starts_with("BC-").all()
        return "every value starts with BC-" if is_barcode else None

    def normalize_values(self, values, **options):
        return values.str.strip_prefix("BC-")

    def propose_metrics(self, values, target):
        yield MetricCandidate("edits", Levenshtein())


class StarsKind(Kind):
    name = "stars"
    parse_dtype = "text"
    is_quantitative = True

    def detect_column(self, column):
        return (
            "star ratings" if column.dtype == "text" and column.values.str.contains(r"^★+$").all() else None
        )

    def encode_values(self, column, values):
        return values.str.len_chars().cast(float).to_numpy()

    def decode_values(self, column, numbers):
        return numbers.map_elements(lambda count: "★" * round(count), return_dtype=str)


CELLS = {
    "barcode": [f"BC-{label * 5}{row:02}" for row, label in enumerate(LABELS)],
    "stars": ["★" * (1 + 4 * (label == "a") + row % 3) for row, label in enumerate(LABELS)],
}


@pytest.fixture(params=[BarcodeKind(), StarsKind()], ids=lambda kind: kind.name)
def kind(request):
    register_kind(request.param)
    yield request.param
    if request.param in list_kinds():
        unregister_kind(request.param.name)


@pytest.fixture
def table(kind):
    return {"feature": CELLS[kind.name], "noise": np.random.default_rng(0).normal(size=len(LABELS))}


def test_register_kind_custom_kind_is_inferred_learned_and_saved(kind, table, tmp_path):
    model = nk.Classifier().fit(table, LABELS)
    assert model.schema_["feature"].kind == kind.name
    assert model.predict(table).tolist() == LABELS
    assert model.explain(table).height
    model.save(tmp_path / "model.nk")
    assert nk.load(tmp_path / "model.nk").predict(table).tolist() == LABELS


def test_register_kind_custom_kind_works_in_unsupervised_calls(kind, table):
    assert nk.profile(table)["feature"].kind == kind.name
    assert nk.neighbors(table, k=1, columns={"feature": kind.name}).height == len(LABELS)
    assert "row" in nk.outliers(table).columns
    assert "row" in nk.duplicates(table).columns


def test_load_model_with_unregistered_kind_names_register_kind(kind, table, tmp_path):
    nk.Classifier().fit(table, LABELS).save(tmp_path / "model.nk")
    unregister_kind(kind.name)
    assert Schema.infer(table)["feature"].kind != kind.name
    with pytest.raises(nk.InputError, match=f"{kind.name}.*register_kind"):
        nk.load(tmp_path / "model.nk").predict(table)


def test_register_kind_duplicate_name_raises(kind):
    with pytest.raises(nk.InputError, match="already registered"):
        register_kind(type(kind)())


@pytest.mark.parametrize(("invalid_kind", "message"), [(BarcodeKind, "instance"), (Kind(), "kind.name")])
def test_register_kind_class_or_unnamed_kind_raises(invalid_kind, message):
    with pytest.raises(nk.InputError, match=message):
        register_kind(invalid_kind)


def test_unregister_kind_builtin_kind_raises():
    with pytest.raises(nk.InputError, match="built in"):
        unregister_kind("nominal")


def test_list_kinds_each_kind_is_ignored_scalar_or_structured():
    assert all(kind.is_ignored + kind.is_scalar + kind.is_structured == 1 for kind in list_kinds())


def test_list_kinds_for_metric_item_metric_lists_preferred_kind_first():
    assert list_kinds_for_metric("levenshtein") == ("string", "sequence", "text")
    assert list_kinds_for_metric("tfidf")[0] == "text"
    assert list_kinds_for_metric("euclidean") == ()
