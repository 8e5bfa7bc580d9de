"""Sphinx configuration of the manual, which `make docs` builds.

The source directory is the repository's root, so that a relative link has the same target in the repository
and on the site. The pages are plain Markdown: `navigation` and `reference` add what only the site needs.
"""

import sys
from pathlib import Path

import nearkin

sys.path.insert(0, str(Path(__file__).parent))

project = "nearkin"
release = nearkin.__version__

extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
    "navigation",
    "reference",
]
root_doc = "README"
include_patterns = ["*.md", "docs/**"]
exclude_patterns = [".*", "build", "docs/site", "src", "tests"]

myst_heading_anchors = 4
default_role = "literal"  # Docstrings quote code with single backticks.
smartquotes = False  # It would turn the two hyphens of an option into a dash.
highlight_language = "none"

autodoc_typehints = "none"  # The docstrings give the types in words.
napoleon_google_docstring = False
napoleon_use_param = False
napoleon_use_rtype = False
napoleon_custom_sections = [("Attributes", "params_style")]
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"nearkin {release}"
html_static_path = ["static"]
html_css_files = ["manual.css"]
html_extra_path = ["index.html"]
html_copy_source = False
html_show_copyright = False
copybutton_exclude = ".linenos, .gp, .go"  # Prompts and output.
