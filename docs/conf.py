"""Settings for Sphinx: `python dev.py docs` builds the manual."""

import inspect
import re

project = "xpmetrics"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = project
myst_heading_anchors = 3
autodoc_mock_imports = [
    "array_api_compat.torch",
    "lightning_utilities",
    "flax",
    "jax",
    "keras",
    "sklearn",
    "torch",
    "torchmetrics",
]
autodoc_typehints = "none"
autodoc_member_order = "bysource"
default_role = "code"


def _keep_literal(app, what, name, documented, options, lines):
    """Docstrings write |e| and *arguments, which reStructuredText would take for markup."""
    lines[:] = [
        line if ">>>" in line else re.sub(r"\||(?<=, )\*", r"\\\g<0>", line) for line in lines
    ]


def _without_annotations(app, what, name, documented, options, signature, returned):
    if hasattr(documented, "direction") and inspect.isfunction(documented):
        parameters = inspect.signature(documented).parameters.values()
        bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
        return str(inspect.Signature(bare)), None
    return None


def setup(app):
    app.connect("autodoc-process-docstring", _keep_literal)
    app.connect("autodoc-process-signature", _without_annotations)
