"""The pages that `nearkin predict --explain` writes as HTML and as a workbook."""

import re

import numpy as np
import openpyxl
import polars as pl
import pytest
from PIL import Image

import nearkin as nk
from nearkin import cli

MARKUP, FORMULA = "<b id=x>&amp;</b>", "=1+1"


def make_sales(row_count, seed=0):
    rng = np.random.default_rng(seed)
    table = pl.DataFrame(
        {
            "parcel": [f"{FORMULA}/{seed}/{row}" for row in range(row_count)],
            "address": [f"{row} {{{{ 7 * 7 }}}} Street" for row in range(row_count)],
            "owner": rng.choice(["Private Pat", "Secret Sam"], row_count),
            "latitude": rng.uniform(42, 42.1, row_count).round(5),
            "longitude": rng.uniform(-93.7, -93.6, row_count).round(5),
            "area": rng.integers(50, 250, row_count),
            MARKUP: rng.choice([MARKUP, FORMULA, "<r>x</r>"], row_count),
            **{f"extra{index}": rng.normal(size=row_count).round(2) for index in range(9)},
        }
    )
    price = 1000 * table["area"] + 5e5 * (table["latitude"] - 42) + 3e4 * (table[MARKUP] == FORMULA)
    return table, (price + pl.Series(rng.normal(0, 3000, row_count))).round().alias("price")


def write_pages(directory, model, subjects, *flags):
    model.save(directory / "model.nk")
    subjects.write_parquet(directory / "subjects.parquet")
    for suffix in ("html", "xlsx"):
        command = f"predict {directory}/model.nk {directory}/subjects.parquet -o {directory}/pages.{suffix}"
        assert cli.run_command([*command.split(), "--explain", *flags]) == 0
    return (directory / "pages.html").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def valuation(tmp_path_factory):
    directory, subjects = tmp_path_factory.mktemp("valuation"), make_sales(3, seed=1)[0]
    model = nk.Regressor(
        id="parcel", keep_columns="address", columns={"owner": "ignore", "address": "ignore"}
    )
    write_pages(directory, model.fit(*make_sales(300)), subjects, "--coverage", "0.9")
    return directory, model, subjects


def parse_numbers(texts):
    return [float(text.replace(",", "").replace("−", "-")) for text in texts]


def test_page_in_browser_states_results_and_prints_one_sheet_each(valuation, browser):
    (directory, model, subjects), page, requests = valuation, browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((directory / "pages.html").as_uri())
    assert len(requests) == 1 and page.locator("#x").count() == 0
    assert page.locator("h1").all_inner_texts() == subjects["parcel"].to_list()
    article, expected = page.locator("article").first, model.predict_table(subjects[:1], 0.9).row(0)[:3]
    figures = " to ".join(article.locator(".figures strong").all_inner_texts()).split(" to ")
    np.testing.assert_allclose(parse_numbers(figures), expected, atol=0.5)

    lines = model.explain(subjects[:1]).drop_nulls("row")
    actual, net, adjusted = (
        parse_numbers(article.locator(f".{name} td:not(.own)").all_inner_texts())
        for name in ("actual", "net", "adjusted")
    )
    np.testing.assert_allclose(
        [actual, net, adjusted], lines.select("neighbor.price", "adjustment", "value").to_numpy().T, atol=0.5
    )
    items = parse_numbers(article.locator(".column-row td:nth-child(3) span").all_inner_texts())
    assert sum(items) == pytest.approx(net[0], abs=len(items))
    *summands, total = parse_numbers(article.locator(".bars > :nth-child(3n)").all_inner_texts())
    assert sum(summands) == pytest.approx(total, abs=len(summands)) and total == round(expected[0])

    text = article.inner_text()
    assert MARKUP in text and "0 {{ 7 * 7 }} Street" in text and "Pat" not in text and "Sam" not in text
    assert sorted(",".join(article.locator(".map svg text").all_text_contents()).split(",")) == list("12345")
    for paper in ("A4", "Letter"):
        assert len(re.findall(rb"/Type /Page\b", page.pdf(format=paper))) == 3
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 375


@pytest.mark.filterwarnings("ignore:.*extension is not supported")  # openpyxl skips the data bars.
def test_workbook_has_page_order_formats_and_no_formulas(valuation):
    directory, model, subjects = valuation
    answers, details = openpyxl.load_workbook(directory / "pages.xlsx")
    header, *rows = answers.values
    assert header == ("Subject", "Target", "Prediction", "Lower (90%)", "Upper (90%)", "Far")
    assert [row[0] for row in rows] == subjects["parcel"].to_list() and answers["C2"].number_format == "#,##0"
    np.testing.assert_allclose([row[2:5] for row in rows], model.predict_table(subjects, 0.9).drop("id"))
    labels = [row[0] for row in details.values]
    sections = ["Prediction", "Comparables", "Actual price", "area", "Adjusted price", "What moves price"]
    assert sorted(sections, key=labels.index) == sections and len(details.row_breaks.brk) == 2
    cells = [cell for sheet in (answers, details) for row in sheet for cell in row]
    assert FORMULA in [cell.value for cell in cells] and "f" not in {cell.data_type for cell in cells}


def test_page_classes_show_label_set_and_thumbnails_without_training_files(tmp_path):
    rng, paths = np.random.default_rng(0), [tmp_path / f"{row}.png" for row in range(41)]
    for row, path in enumerate(paths):
        Image.fromarray(rng.integers(0, 100, (12, 12, 3), np.uint8) + np.uint8(row % 2 * 150)).save(path)
    table = pl.DataFrame({"photo": list(map(str, paths))})
    model = nk.Classifier(7).fit(table[:40], [MARKUP, "light"] * 20)
    for path in paths[:40]:
        path.unlink()
    html = write_pages(tmp_path, model, table[40:], "--coverage", "0.8", "--top", "7")
    assert html.count('<img src="data:image/png') == 7 + 2  # The subject is in both grids.
    assert MARKUP not in html and "<strong>&lt;b id=x" in html and "right in 80% of cases" in html


def test_page_several_targets_and_missing_location_get_page_each_without_map(tmp_path):
    table, price = make_sales(60)
    model = nk.Regressor().fit(
        table.select("latitude", "longitude", "area"), pl.DataFrame([price, (price / 7).alias("rent")])
    )
    html = write_pages(
        tmp_path, model, table[:2].with_columns(latitude=pl.Series([None, 42.05])), "--exclude-self"
    )
    assert re.findall(r"Predicted (\w+)", html) == ["price", "rent"] * 2
    assert html.count('<svg class="map"') == 2 and "other than the subject" in html


def test_page_failure_keeps_existing_file(valuation, capsys):
    directory, path = valuation[0], valuation[0] / "pages.html"
    content = path.read_bytes()
    command = f"predict {directory}/model.nk {directory}/subjects.parquet -o {path}".split()
    assert cli.run_command(command) != 0 and "Add --explain" in capsys.readouterr().err
    assert cli.run_command([*command, "--explain", "--where", "area < 0"]) != 0
    assert path.read_bytes() == content


def test_page_states_the_decision_threshold(tmp_path):
    table, price = make_sales(100)
    labels = np.where(price > price.median(), "yes", "no")
    model = nk.Classifier(7, decision_threshold=0.2, pos_label="yes").fit(table.select("area"), labels)
    html = write_pages(tmp_path, model, table.select("area").head(1))
    assert "decision threshold of 20.0% on the probability of yes" in html


@pytest.mark.parametrize(
    ("threshold", "expected"), [(0.2, "25% agreed) gives yes."), (0.3, "75% agreed) gives no.")]
)
def test_page_with_decision_threshold_applies_it_to_the_unlisted_votes(tmp_path, threshold, expected):
    table, labels = pl.DataFrame({"area": [1, 2, 4, 8, 16, 32]}), ["no", "no", "yes", "no", "no", "yes"]
    model = nk.Classifier(
        5, metric="euclidean", weights="uniform", decision_threshold=threshold, pos_label="yes"
    )
    assert expected in write_pages(tmp_path, model.fit(table, labels), table.head(1), "--top", "1")


def test_page_with_no_row_in_the_radius_names_the_row(tmp_path, capsys):
    model = nk.Regressor(radius=0.5, metric="euclidean").fit({"area": [1, 2, 4]}, [1.5, 2.5, 3.5])
    with pytest.raises(AssertionError):
        write_pages(tmp_path, model, pl.DataFrame({"area": [2, 9]}))
    assert "'Row 1' has no training row within radius=0.5" in capsys.readouterr().err
