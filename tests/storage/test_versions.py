"""Files of every format version load, predict as they did, accept more rows and save again."""

import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import polars as pl
import pytest

import nearkin as nk
from nearkin.storage import FORMAT_VERSION
from nearkin.storage.migrations.version1 import MIGRATIONS as VERSION_1_MIGRATIONS
from nearkin.storage.saved_types import SAVED_TYPES
from tests.storage.samples import ANNOTATED_TABLE, FRUIT, SAMPLES, SCALAR_TABLE, TEST, run_query

VERSIONS_DIRECTORY = Path(__file__).parent / "versions"
EXPECTED = {
    int(path.parent.name): json.loads(path.read_text()) for path in VERSIONS_DIRECTORY.glob("*/expected.json")
}
FILES = [(version, name) for version in sorted(EXPECTED) for name in EXPECTED[version]]
VERSION_1_TAG_COUNT = 82
# The file is loaded before anything else of nearkin is imported.
FRESH_PROCESS_SCRIPT = """
import json, sys
import nearkin as nk
loaded = nk.load(sys.argv[1])
from tests.storage.samples import run_query
print(json.dumps(run_query(sys.argv[2], loaded)))
"""


def get_path(version, name):
    return VERSIONS_DIRECTORY / str(version) / f"{name}.nk"


def assert_results_equal(actual_results, expected_results):
    for actual, expected in zip(actual_results, expected_results, strict=True):
        if any(isinstance(value, str) for value in expected):
            assert actual == expected
        else:
            np.testing.assert_allclose(
                np.array(actual, float), np.array(expected, float), rtol=1e-6, atol=1e-9
            )


@pytest.mark.parametrize(("version", "name"), FILES)
def test_load_released_file_gives_recorded_results(version, name, tmp_path):
    expected = EXPECTED[version][name]
    loaded = nk.load(get_path(version, name))
    assert_results_equal(run_query(name, loaded), expected["loaded"])
    if "after_add" in expected:
        SAMPLES[name].add_rows(loaded)
        assert_results_equal(run_query(name, loaded), expected["after_add"])
    loaded.save(tmp_path / "again.nk")
    reloaded = nk.load(tmp_path / "again.nk")
    assert_results_equal(run_query(name, reloaded), expected.get("after_add", expected["loaded"]))


@pytest.mark.parametrize("name", EXPECTED[1])
def test_load_version_1_file_in_fresh_process_gives_recorded_results(name):
    command = [sys.executable, "-c", FRESH_PROCESS_SCRIPT, get_path(1, name), name]
    process = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert_results_equal(json.loads(process.stdout), EXPECTED[1][name]["loaded"])


def collect_tags(version):
    documents = (
        zipfile.Path(get_path(version, name), "nearkin.json").read_text() for name in EXPECTED[version]
    )
    return {tag for document in documents for tag in re.findall(r'"\$": "([^"]+)"', document)}


def test_version_1_files_cover_every_migration():
    assert len(VERSION_1_MIGRATIONS) == VERSION_1_TAG_COUNT
    assert {tag for tag in collect_tags(1) if "." in tag} == VERSION_1_MIGRATIONS.keys()


def test_registry_locations_name_the_defining_modules():
    for saved_type in SAVED_TYPES.values():
        if saved_type.location.startswith("nearkin."):
            cls = resolve_name(saved_type.location)
            assert f"{cls.__module__}:{cls.__qualname__}" == saved_type.location


def test_add_to_version_1_model_keeps_dropped_column_out_of_file(tmp_path):
    model = nk.load(get_path(1, "model_annotated"))
    model.add(ANNOTATED_TABLE[TEST], FRUIT[TEST]).save(tmp_path / "updated.nk")
    explanation = nk.load(tmp_path / "updated.nk").explain(ANNOTATED_TABLE[TEST], top=1)
    assert explanation["id"].drop_nulls().to_list() == ANNOTATED_TABLE["crate"][TEST].to_list()
    assert "neighbor.secret" not in explanation.columns
    assert b"secret-" not in (tmp_path / "updated.nk").read_bytes()


def test_add_new_class_to_version_1_model_predicts_it():
    pumpkins = SCALAR_TABLE[:20].with_columns(kg=pl.int_range(20) / 10 + 12)
    model = nk.load(get_path(1, "classifier")).add(pumpkins[:16], ["pumpkin"] * 16)
    assert model.predict(pumpkins[16:]).tolist() == ["pumpkin"] * 4
    assert model.predict(SCALAR_TABLE[:4]).tolist() == FRUIT[:4].tolist()


def test_every_format_version_has_every_sample():
    assert sorted(EXPECTED) == list(range(1, FORMAT_VERSION + 1))
    assert EXPECTED[FORMAT_VERSION].keys() == SAMPLES.keys()
