"""`python -m tests.manual.figures` redraws the recipes' figures from their examples. It needs Chromium."""

import contextlib
import shutil
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from tests.manual.examples import ROOT, run_page


def capture_first_subject(report_path: Path, image_path: Path) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1000, "height": 800}, device_scale_factor=1.4)
        page.goto(report_path.resolve().as_uri())
        page.add_style_tag(content="article { padding: 20px }")
        page.locator("article").first.screenshot(path=image_path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for name in ("valuation", "umap-and-scanpy"):
            run_page(ROOT / "docs" / "recipes" / f"{name}.md")
        capture_first_subject(Path("valuation.html"), Path("valuation.png"))
        for name in ("valuation.png", "umap.png"):
            image = Image.open(name).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE)
            image.save(ROOT / "docs" / "figures" / name, optimize=True)
