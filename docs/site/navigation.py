"""The site's sidebar. A page that no section lists fails the build."""

from pathlib import Path

from sphinx.application import Sphinx

# Each section's pages, as glob patterns in docs/ without the extension.
SECTIONS = {
    "Getting started": ["tutorial", "scikit-learn"],
    "Recipes": ["recipes/valuation", "recipes/churn", "recipes/similar-items", "recipes/*"],
    "Guides": ["predicting", "files", "kinds", "search", "cleaning", "preparing", "figures", "scaling"],
    "Explanations": ["learner", "search-methods", "performance"],
    "Reference": ["reference/python", "reference/commands", "columns", "formats", "metrics", "../CHANGELOG"],
    "Contributing": ["architecture", "extending", "error-bounds"],
}


def format_toctree(entries: list[str], caption: str = "") -> str:
    """Return a MyST directive that adds `entries` to the sidebar, and nothing to the page."""
    options = [":hidden:", f":caption: {caption}"] if caption else [":hidden:"]
    return "\n".join(["", "```{toctree}", *options, "", *entries, "```", ""])


def append_sections(app: Sphinx, page: str, source: list[str]) -> None:
    if page != app.config.root_doc:
        return
    root, listed_pages = Path(app.srcdir), set()
    for caption, patterns in SECTIONS.items():
        paths = [path for pattern in patterns for path in sorted(root.glob(f"docs/{pattern}.md"))]
        pages = dict.fromkeys(path.resolve().relative_to(root).with_suffix("").as_posix() for path in paths)
        source[0] += format_toctree([name for name in pages if name not in listed_pages], caption)
        listed_pages.update(pages)


def setup(app: Sphinx) -> None:
    app.connect("source-read", append_sections)
