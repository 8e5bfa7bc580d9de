"""Every example in the manual and in the docstrings runs."""

import doctest
import inspect
import re
from importlib import import_module

import pytest

from tests.manual.examples import PAGES, ROOT, Example, matches_output, run_page
from tests.manual.inputs import write_penguins

EXTENSION_PAGE = ROOT / "docs" / "extending.md"  # It registers types, so it has its own tests in manual/.
MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT / "src").with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "src").rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.fixture
def example_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_penguins(tmp_path / "penguins.csv")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page != EXTENSION_PAGE],
    ids=lambda page: page.stem,
)
def test_manual_examples_give_shown_output(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for examples in run_page(page).values():
        for example in examples:
            assert matches_output(example), f"{example.source}printed:\n{example.actual_output}"


@pytest.mark.parametrize(
    ("shown", "actual", "expected"),
    [
        ("a  0.51\n", "a 0.52\n", True),
        ("a 0.51\n", "a 0.61\n", False),
        ("row 340\n", "row 341\n", False),
        ("a\n...\nd\n", "a\nb\nc\nd\n", True),
        ("a\n...\nd\n", "a\nb\nc\n", False),
        ("", "a\n", False),
    ],
)
def test_matches_output_allows_only_rounding_and_marked_omissions(shown, actual, expected):
    assert matches_output(Example("", shown, actual)) == expected


@pytest.mark.parametrize("module", MODULES_WITH_EXAMPLES)
def test_docstring_examples_give_shown_output(module, example_directory):
    result = doctest.testmod(import_module(module), optionflags=doctest.NORMALIZE_WHITESPACE)
    assert result.attempted and not result.failed


def list_undocumented_parameters(definition):
    """Return the parameters that have no `name : type` entry in a NumPy-style docstring."""
    entries = re.findall(r"^([\w*, ]+?)(?: : .*)?\n {4}\S", inspect.getdoc(definition), re.MULTILINE)
    documented = set(re.findall(r"\w+", " ".join(entries)))
    return [name for name in inspect.signature(definition).parameters if name not in documented]


@pytest.mark.parametrize("package", ["nearkin", "nearkin.plot", "nearkin.prepare"])
def test_public_names_document_their_parameters(package):
    module = import_module(package)
    definitions = {name: getattr(module, name) for name in module.__all__}
    assert definitions
    assert [name for name, definition in definitions.items() if not definition.__doc__] == []
    definitions.pop("InputError", None)  # A built-in exception has no signature.
    undocumented = {
        name: list_undocumented_parameters(definition) for name, definition in definitions.items()
    }
    assert {name: parameters for name, parameters in undocumented.items() if parameters} == {}
