"""The report's content, and how it behaves in a browser."""

import re

import numpy as np
import polars as pl
import pytest

import nearkin as nk
from nearkin import cli

MARKUP = "<b id=x>&amp;</b>"
FAST_SETTINGS = {"n_neighbors": 5, "weights": "uniform", "scale": "zscore"}


def make_fruit_table(row_count):
    """Heavy fruit are melons, except in row 7."""
    rng = np.random.default_rng(0)
    is_heavy = np.arange(row_count) % 2 == 1
    return pl.DataFrame(
        {
            "grams": np.where(is_heavy, 900, 100) + rng.normal(0, 20, row_count).round(1),
            MARKUP: rng.choice([MARKUP, "{{ 7 * 7 }}", "w" * 300], row_count),
            "owner": rng.choice(["Private Pat", "Secret Sam"], row_count),
            "kind": np.where(is_heavy & (np.arange(row_count) != 7), "melon", MARKUP),
        }
    )


@pytest.fixture(scope="module")
def report_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    make_fruit_table(60).write_csv(directory / "fruit.csv")
    command = f"report {directory}/fruit.csv -t kind --drop owner --row 7 --row 12 -o {directory}/report.html"
    assert cli.run_command(command.split()) == 0
    return directory / "report.html"


def extract_section(html, name):
    return re.search(f'<section id="{name}">(.*?)</section>', html, re.DOTALL)[1]


def test_report_mislabeled_row_is_listed_with_important_column(report_path):
    html = report_path.read_text(encoding="utf-8")
    mistakes, suspects = extract_section(html, "mistakes").split("Suspect labels")
    assert (
        re.findall(r'data-name="Row">(\d+)', mistakes)
        == re.findall(r'data-name="Row">(\d+)', suspects)
        == ["7"]
    )
    assert re.search(r"<span>(.*?)</span>", extract_section(html, "columns"))[1] == "grams"
    assert "<strong>98.3%</strong>" in html and "commonest class: 51.7%" in html
    assert "contains training rows" in html


def test_report_chosen_rows_exclude_self_and_dropped_columns(report_path):
    html = report_path.read_text(encoding="utf-8")
    rows = [int(row) for row in re.findall(r'data-name="Row">(\d+)', extract_section(html, "cases"))]
    assert (rows[0], rows[6], rows.count(7), rows.count(12)) == (7, 12, 1, 1)
    assert [row % 2 for row in rows] == [1] * 6 + [0] * 6
    assert "Private Pat" not in html and "Secret Sam" not in html and MARKUP not in html


def test_report_million_rows_stays_small_and_names_leak():
    table = make_fruit_table(1_000_000).select("grams", "kind", copy=pl.col("kind") == "melon")
    html = nk.report(table, "kind", most_rows=200, **FAST_SETTINGS).html
    assert len(html) < 100_000
    assert "200 of the 1,000,000 rows" in html and "may be too good" in html


def test_report_command_invalid_input_leaves_files_intact(report_path, capsys):
    data = report_path.with_name("fruit.csv")
    assert cli.run_command(f"report {data} -t kind -o {data}".split()) == 2
    assert cli.run_command(f"report {data} -t kind --row 60 -o {report_path}".split()) == 2
    assert "from 0 to 59" in capsys.readouterr().err
    assert nk.read(data).height == 60 and "Predicting" in report_path.read_text(encoding="utf-8")


def assert_page_renders(browser, path, width):
    """Assert that the page loads nothing else, fits the window, and has a map. Return its text."""
    tab, requests = browser.new_page(viewport={"width": width, "height": 800}), []
    tab.on("request", lambda request: requests.append(request.url))
    tab.goto(path.as_uri())
    assert requests == [path.as_uri()]
    assert tab.evaluate("document.documentElement.scrollWidth") <= width
    assert tab.locator("script, img, link, iframe, #x").count() == 0
    assert tab.evaluate("[...document.querySelectorAll('nav a')].every(a => document.querySelector(a.hash))")
    frame, points = tab.locator("svg.map").bounding_box(), tab.locator("svg.map g").first.bounding_box()
    assert frame["width"] > 0.7 * min(width, 1000) and 0 < points["width"] <= frame["width"]
    return tab.inner_text("body")


@pytest.mark.parametrize("width", [1280, 360])
def test_report_in_browser_escapes_markup(browser, report_path, width):
    text = assert_page_renders(browser, report_path, width)
    assert MARKUP in text and "{{ 7 * 7 }}" in text


@pytest.mark.parametrize(
    ("name", "target", "phrase"),
    [
        ("tables/adult.data.gz", "last", "32,561 rows"),
        ("tables/AmesHousing.tsv", "SalePrice", "Predicted against actual"),
        ("text/sms.tsv", "first", "characters, median"),
    ],
    ids=["Adult", "Ames", "SMS"],
)
def test_report_real_files_fit_browser_window(browser, data, tmp_path, name, target, phrase):
    nk.report(nk.read(data / name), target, most_rows=150).save(tmp_path / "report.html")
    for width in (1280, 360):
        assert phrase in assert_page_renders(browser, tmp_path / "report.html", width)


def test_report_dropped_id_column_is_not_quoted(tmp_path):
    table = make_fruit_table(30).with_columns(id=pl.format("secret-{}", pl.int_range(30)))
    assert "secret-" in nk.report(table, "kind", id="id", **FAST_SETTINGS).html
    table.write_csv(tmp_path / "fruit.csv")
    command = f"report {tmp_path}/fruit.csv -t kind --id id --drop id -k 5 -o {tmp_path}/report.html"
    assert cli.run_command(command.split()) == 0
    assert "secret-" not in (tmp_path / "report.html").read_text()
