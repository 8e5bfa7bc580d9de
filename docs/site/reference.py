"""The reference: a page for each public name and command, and links to these pages from inline code."""

import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import command_pages
import python_pages
from docutils import nodes
from navigation import format_toctree
from reference_page import ReferencePage
from sphinx.application import Sphinx
from sphinx.util.nodes import make_refnode

GENERATED_DIRECTORY = "docs/reference/generated"
PAGES_BY_INDEX = {
    "docs/reference/python": python_pages.build_pages(),
    "docs/reference/commands": command_pages.build_pages(),
}
PAGES_BY_MENTION = {
    mention: page for pages in PAGES_BY_INDEX.values() for page in pages for mention in page.mentions
}


def write_pages(app: Sphinx) -> None:
    directory = Path(app.srcdir, GENERATED_DIRECTORY)
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    for pages in PAGES_BY_INDEX.values():
        for page in pages:
            (directory / f"{page.file_stem}.rst").write_text(page.source, encoding="utf-8")


def format_table(section: str, pages: Iterable[ReferencePage]) -> str:
    rows = [f"| [`{page.title}`](generated/{page.file_stem}.rst) | {page.summary} |" for page in pages]
    return "\n".join(["", f"## {section}", "", "| Name | Summary |", "|---|---|", *rows, ""])


def append_index(app: Sphinx, index: str, source: list[str]) -> None:
    """Add a table for each section of the generated pages to the page that introduces them."""
    pages = PAGES_BY_INDEX.get(index, [])
    for section in dict.fromkeys(page.section for page in pages):
        section_pages = [page for page in pages if page.section == section]
        source[0] += format_table(section, section_pages)
        source[0] += format_toctree([f"generated/{page.file_stem}" for page in section_pages])


def find_mentions(doctree: nodes.document) -> Iterator[tuple[nodes.Element, str]]:
    """Yield code such as `nk.read(path)` and types such as "tuple of Column", each with the name in it."""
    for literal in doctree.findall(nodes.literal):
        yield literal, re.match(r"nearkin \w+|[\w.]*", literal.astext())[0]
    for type_text in doctree.findall(nodes.emphasis):
        yield type_text, type_text.astext().removeprefix("tuple of ").removesuffix(" or None")


def link_mentions(app: Sphinx, doctree: nodes.document, current_page: str) -> None:
    for node, mention in list(find_mentions(doctree)):
        page = PAGES_BY_MENTION.get(mention)
        if page and not isinstance(node.parent, nodes.reference | nodes.title):
            target = f"{GENERATED_DIRECTORY}/{page.file_stem}"
            if target != current_page:
                node.replace_self(make_refnode(app.builder, current_page, target, "", node.deepcopy()))


def break_parameter_lines(app: Sphinx, doctree: nodes.document) -> None:
    """Start a parameter's description on a new line. Napoleon joins it to the type with two hyphens."""
    for field in doctree.findall(nodes.field_body):
        for text in list(field.findall(nodes.Text)):
            type_text, separator, description = text.astext().partition(" -- ")
            if separator:
                line_break = nodes.raw("", "<br>", format="html")
                text.parent.replace(text, [nodes.Text(type_text), line_break, nodes.Text(description)])


def setup(app: Sphinx) -> None:
    app.connect("doctree-read", break_parameter_lines)
    app.connect("builder-inited", write_pages)
    app.connect("source-read", append_index)
    app.connect("doctree-resolved", link_mentions)
