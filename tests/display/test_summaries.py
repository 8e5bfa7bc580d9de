"""The HTML and plain-text displays of results."""

import copy
import io
import pickle
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import nearkin as nk
from nearkin.display.html import render_html
from nearkin.display.summary import Summary, SummaryTable
from nearkin.display.text import render_text

MARKUP = r"<u>$a$ &amp; \(b\)</u>"

pytestmark = pytest.mark.usefixtures("small_jobs_in_numpy")


class ParsedHtml(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text_nodes, self.rows, self._is_in_cell = set(), [], [], False
        self.feed(html)
        self.text = "".join(self.text_nodes)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
            self._is_in_cell = True

    def handle_endtag(self, tag):
        self._is_in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text_nodes.append(data)
        if self._is_in_cell:
            self.rows[-1][-1] += data


@pytest.fixture(scope="module")
def table():
    sizes = np.random.default_rng(0).permutation(60)
    return pl.DataFrame(
        {
            "size": sizes,
            MARKUP: np.where(sizes % 3, MARKUP, "plain"),
            "label": np.where(sizes < 25, MARKUP, "large"),
        }
    )


@pytest.fixture(scope="module")
def model(table):
    return nk.Classifier(3, metric="gower").fit(table.drop("label"), table["label"])


@pytest.fixture(scope="module")
def evaluation(table):
    return nk.evaluate(table, "label", n_neighbors=3, metric="gower")


@pytest.fixture(scope="module")
def results(table, model, evaluation):
    return {
        "evaluation": evaluation,
        "profile": nk.profile(table, "label"),
        "schema": model.schema_,
        "explanation": model.explain(table.head(2)),
        "drift": model.detect_drift(table.with_columns(pl.lit("plain").alias(MARKUP))),
    }


@pytest.mark.parametrize("name", ["evaluation", "profile", "schema", "explanation", "drift"])
def test_display_with_markup_in_the_data_shows_it_literally(results, name):
    parsed = ParsedHtml(results[name]._repr_html_())
    assert MARKUP in parsed.text and MARKUP in repr(results[name]).replace("\\\\", "\\")
    assert not parsed.tags & {"u", "style", "script"}
    assert all(node in ("$", "\\") for node in parsed.text_nodes if "$" in node or "\\" in node)


def test_evaluation_display_states_the_score_and_the_baseline(evaluation):
    expected = ["accuracy", f"{evaluation.scores['accuracy']:.3f}", f"{evaluation.baseline['accuracy']:.3f}"]
    assert expected in [row[:3] for row in ParsedHtml(evaluation._repr_html_()).rows]
    assert expected in [line.split()[:3] for line in repr(evaluation).splitlines()]


def test_explanation_display_lists_the_query_above_its_neighbors(table, model):
    explanation = model.explain(table.head(1), top=2)
    headings, *rows = ParsedHtml(explanation._repr_html_()).rows
    neighbor_rows = explanation["row"].drop_nulls().to_list()
    assert [row[0] for row in rows] == ["query", *map(str, neighbor_rows)]
    assert [int(row[headings.index("size")]) for row in rows] == table["size"][[0, *neighbor_rows]].to_list()


def test_explanation_display_of_many_queries_counts_the_omitted_ones(table, model):
    explanation = model.explain(pl.concat([table] * 20))
    for text in (explanation._repr_html_(), repr(explanation)):
        assert "the first 8 of 1,200 queries" in text and text.count("Row ") == 8


@pytest.mark.parametrize("metric", ["auto", "euclidean"])
def test_explanation_display_of_an_array_with_two_targets_shows_both(metric):
    points = np.random.default_rng(0).normal(size=(40, 3))
    explanation = nk.Regressor(3, metric=metric).fit(points, points[:, :2] + 10).explain(points[:9])
    predictions = explanation.select("^prediction.*$").row(0)
    assert "Row 0: {:.4g}, {:.4g}".format(*predictions) in repr(explanation).splitlines()


def test_explanation_display_of_strings_quotes_them():
    model = nk.Classifier(1, metric="levenshtein").fit(["kitten", "dog"], ["cat", "canine"])
    _, query, neighbor = ParsedHtml(model.explain(["mitten"])._repr_html_()).rows
    assert (query[-1], neighbor[-2:]) == ("mitten", ["cat", "kitten"])


def test_explanation_display_of_several_labels_shows_each():
    points = np.arange(20.0)[:, None]
    labels = pl.DataFrame({"odd": np.arange(20) % 2, "large": np.arange(20) // 10})
    model = nk.Classifier(1, metric="euclidean").fit(points, labels)
    headings, _, neighbor = ParsedHtml(model.explain(points[3:4])._repr_html_()).rows
    assert (headings[2:4], neighbor[2:4]) == (["odd", "large"], ["1", "0"])


def test_explanation_display_with_no_row_in_the_radius_shows_the_query():
    points = np.arange(20.0)[:, None]
    model = nk.Regressor(radius=0.5, metric="euclidean").fit(points, points[:, 0])
    parsed = ParsedHtml(model.explain([[50.0]])._repr_html_())
    assert [(row[0], row[-1]) for row in parsed.rows[1:]] == [("query", "50")]
    assert "No training row is within the radius." in parsed.text


def test_explanation_as_a_frame_equals_an_ordinary_one(table, model):
    explanation = model.explain(table)
    plain = pl.DataFrame(explanation.to_dict())
    explanation.write_parquet(file := io.BytesIO())
    copies = [pl.read_parquet(file.getvalue()), copy.deepcopy(explanation), explanation.lazy().collect()]
    for actual in [*copies, pickle.loads(pickle.dumps(explanation)), pl.concat([explanation, plain.clear()])]:
        assert_frame_equal(actual, plain)
    assert b"nearkin" not in pickle.dumps(explanation)
    assert str(explanation) == str(plain) and explanation.to_pandas().equals(plain.to_pandas())
    assert_frame_equal(
        plain.join(explanation, on="query"), explanation.join(plain, on="query"), check_row_order=False
    )


def test_explanation_after_slicing_or_mutation_displays_as_an_ordinary_frame(table, model):
    explanation = model.explain(table)
    derived_frames = [explanation.head(2), explanation[["row"]], explanation.filter(query=3), explanation]
    explanation.drop_in_place("weight")
    for frame in derived_frames:
        plain = pl.DataFrame(frame.to_dict())
        assert (repr(frame), frame._repr_html_()) == (repr(plain), plain._repr_html_())


def test_estimator_display_adds_a_summary_only_after_the_fit(model):
    assert "from 60 rows and 2 columns" in model._repr_mimebundle_()["text/html"]
    assert "Learned" not in nk.Classifier()._repr_mimebundle_()["text/html"]


@pytest.mark.parametrize("render", [render_html, render_text])
def test_render_of_a_huge_summary_is_bounded_and_counts_the_omissions(render):
    columns = {f"{index}" * 500: ["x" * 5000] * 3000 for index in range(400)}
    text = render(Summary("", [SummaryTable(columns), ["y" * 10**5] * 1000]))
    assert len(text) < 600_000 and "980 more messages" in text
    assert "of 3,000 rows" in text and "of 400 columns" in text


def test_render_text_with_wide_and_control_characters_aligns_the_columns():
    text = render_text(Summary("", [SummaryTable({"city": ["東京", "a\n"], "count": [5, 120]})]))
    assert text.splitlines() == ["city  count", "東京      5", "a\\n     120"]


def test_display_in_a_script_needs_no_optional_package_and_prints_no_progress():
    program = """
import sys, nearkin as nk
from nearkin.progress import track_progress
with track_progress("Working"):
    assert "nearkin.display.progress_bars" not in sys.modules
nk.profile({"size": [1, 2, 4]})._repr_html_()
assert not {"jinja2", "matplotlib", "rich", "IPython"} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
