"""The instance weights of an ARFF file reach the fit."""

import numpy as np
import polars as pl
import pytest

import nearkin as nk
from nearkin.cli import run_command

WEIGHTED_ARFF = "@relation r\n@attribute x real\n@attribute y {a,b}\n@data\n1,a,{6}\n2,b\n4,b\n"


@pytest.fixture
def weighted_path(tmp_path):
    path = tmp_path / "weighted.arff"
    path.write_text(WEIGHTED_ARFF)
    return path


def test_fit_command_arff_instance_weights_scale_votes(weighted_path, tmp_path):
    model_path, output_path = str(tmp_path / "model.nk"), str(tmp_path / "predictions.csv")
    options = ["-t", "y", "-k", "3", "--weights", "uniform"]
    assert run_command(["fit", str(weighted_path), *options, "-o", model_path]) == 0
    assert run_command(["predict", model_path, str(weighted_path), "-o", output_path]) == 0
    reference = nk.Classifier(n_neighbors=3, weights="uniform").fit({"x": [1, 2, 4]}, list("abb"), [6, 1, 1])
    expected = reference.predict_proba({"x": [1, 2, 4]})[:, 0]
    np.testing.assert_allclose(pl.read_csv(output_path)["p_a"], expected, atol=1e-3)


def test_classifier_arff_instance_weights_equal_explicit_sample_weight(weighted_path):
    table = nk.read(weighted_path)
    actual = nk.Classifier(n_neighbors=3, weights="uniform").fit(table.drop("y"), table["y"])
    expected = nk.Classifier(n_neighbors=3, weights="uniform").fit(table.select("x"), table["y"], [6, 1, 1])
    np.testing.assert_allclose(
        actual.predict_proba(table.select("x")), expected.predict_proba(table.select("x"))
    )
