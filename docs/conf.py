"""Sphinx's settings. `make site` builds the site."""

import dunsup

project, release = "dunsup", dunsup.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_title = "furo", "dunsup"
html_copy_source = html_show_copyright = False
default_role = "code"
myst_heading_anchors = 3
autodoc_typehints = "none"
# The usual style drops the underscore that ends a fitted attribute's name.
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_rtype = False


def _is_skipped(app, what, name, member, skip, options):
    """Attributes are in their class's docstring, and scikit-learn documents its own methods."""
    return skip or not callable(member) or not member.__module__.startswith("dunsup")


def setup(app):
    app.connect("autodoc-skip-member", _is_skipped)
