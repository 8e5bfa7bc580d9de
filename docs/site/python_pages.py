"""Reference pages for the names in each package's `__all__`, and for the classes that these return."""

import inspect
import re
import typing
from collections.abc import Iterable, Iterator
from enum import Enum
from functools import cached_property
from importlib import import_module

from reference_page import ReferencePage

from nearkin.distances import Metric

PACKAGES = ["nearkin", "nearkin.prepare", "nearkin.plot"]
# A name's section follows from the subpackage that defines it. The first match counts.
SECTIONS = {
    "Estimators": ("nearkin.estimators",),
    "Reading, evaluating and reporting": (
        "nearkin.files",
        "nearkin.loading",
        "nearkin.evaluation",
        "nearkin.prepare.profiling",
        "nearkin.plot.report",
    ),
    "Cleaning": ("nearkin.cleaning",),
    "Metrics": ("nearkin.distances",),
    "Preparation": ("nearkin.prepare",),
    "Plots": ("nearkin.plot",),
    "Errors": ("nearkin.errors",),
}
STORAGE_METHODS = ("get_state", "from_state")
DEFAULT_SECTION = "Search"
RESULT_SECTION = "Results"
SECTION_ORDER = list(dict.fromkeys(["Estimators", DEFAULT_SECTION, *SECTIONS, RESULT_SECTION]))


def build_pages() -> list[ReferencePage]:
    definitions = {
        (package, name): getattr(import_module(package), name)
        for package in PACKAGES
        for name in sorted(import_module(package).__all__)
    }
    pages = [build_public_page(package, name, value) for (package, name), value in definitions.items()]
    result_classes: set[type] = set()
    pending = list(definitions.values())
    while pending:
        new_classes = set(find_result_classes(pending.pop())) - result_classes - set(definitions.values())
        result_classes |= new_classes
        pending += new_classes
    pages += map(build_result_page, sorted(result_classes, key=lambda result: result.__name__))
    return sorted(pages, key=lambda page: SECTION_ORDER.index(page.section))


def build_public_page(package: str, name: str, definition: object) -> ReferencePage:
    sections = (title for title, prefixes in SECTIONS.items() if definition.__module__.startswith(prefixes))
    title = f"{package}.{name}".removeprefix("nearkin.")
    mentions = [f"nearkin.{title}", f"nk.{title}"]
    if "." in title:
        mentions.append(title)
    if inspect.isclass(definition):  # A bare function name could be a column or a parameter.
        mentions.append(name)
    directive = "autoclass" if inspect.isclass(definition) else "autofunction"
    body = f".. currentmodule:: {package}\n\n.. {directive}:: {name}\n"
    body += format_members(definition, list_members(definition)) + format_inherited_methods(definition)
    return ReferencePage(
        section=next(sections, DEFAULT_SECTION),
        title=title,
        file_stem=f"nearkin.{title}",
        docstring=inspect.getdoc(definition),
        body=body,
        mentions=tuple(mentions),
    )


def build_result_page(result_class: type) -> ReferencePage:
    """Show no constructor, and only the members that the docstring mentions. The others are internal."""
    name, docstring = result_class.__name__, inspect.getdoc(result_class)
    summary = docstring.partition("Attributes\n---")[0]
    members = [member for member in list_members(result_class) if f"`{member}`" in summary]
    return ReferencePage(
        section=RESULT_SECTION,
        title=name,
        file_stem=f"result.{name}",
        docstring=docstring,
        body=f".. autoclass:: {result_class.__module__}::{name}()\n{format_members(result_class, members)}",
        mentions=(name,),
    )


def list_members(definition: object) -> dict[str, object]:
    """Return the function of each public method and property that nearkin defines on a class.

    A metric's members are for the search code. `:meta private:` in a docstring marks any other such member.
    """
    if not inspect.isclass(definition) or issubclass(definition, Metric):
        return {}
    members = {}
    for name, member in inspect.getmembers(definition):
        if isinstance(member, property | cached_property):
            member = member.fget if isinstance(member, property) else member.func
        is_function = inspect.isfunction(member) or inspect.ismethod(member)
        is_own = is_function and member.__module__.startswith("nearkin")
        is_private = name.startswith("_") or name in STORAGE_METHODS
        if is_own and not is_private and ":meta private:" not in (inspect.getdoc(member) or ""):
            members[name] = member
    return members


def format_members(definition: object, members: Iterable[str]) -> str:
    """Return autodoc's options for the members that the class docstring does not list as attributes."""
    attributes = inspect.getdoc(definition).partition("Attributes\n---")[2]
    listed_names = re.findall(r"\w+", " ".join(re.findall(r"^(\w[\w, ]*?)(?: :.*)?\n +\S", attributes, re.M)))
    names = [name for name in members if name not in listed_names]
    return f"   :members: {', '.join(names)}\n" if names else ""


def format_inherited_methods(definition: object) -> str:
    names = [
        f"`{name}`"
        for name, function in inspect.getmembers(definition, inspect.isfunction)
        if function.__module__.startswith("sklearn") and not name.startswith("_")
    ]
    return f"\nThese methods work as in scikit-learn: {', '.join(names)}.\n" if names else ""


def find_result_classes(definition: object) -> Iterator[type]:
    """Yield nearkin's classes that both an annotation and a docstring give as a result's type."""
    members = list_members(definition).values() if inspect.isclass(definition) else []
    docstrings = "\n".join(inspect.getdoc(documented) or "" for documented in [definition, *members])
    type_names = re.findall(r"^(?:.* : )?(?:\w+ of )?([A-Z]\w+)(?: or None)?$", docstrings, re.MULTILINE)
    annotations = [inspect.get_annotations(member).get("return") for member in members]
    annotations += inspect.get_annotations(definition).values()
    while annotations:
        annotation = annotations.pop()
        annotations += typing.get_args(annotation)
        is_own = inspect.isclass(annotation) and annotation.__module__.startswith("nearkin")
        if is_own and annotation.__name__ in type_names and not issubclass(annotation, Metric | Enum):
            yield annotation
