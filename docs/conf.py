"""The settings of the site. `nox -s docs` builds it."""

import sys
from pathlib import Path

import xpnn

sys.path.insert(0, str(Path(__file__).parent / "_extensions"))

from site_gallery import runnable_examples

project = "xpnn"
author = copyright = "The xpnn authors"
release = xpnn.__version__

extensions = [
    *("sphinx.ext.autodoc", "sphinx.ext.autosummary", "myst_parser", "numpydoc"),
    *("sphinx_copybutton", "sphinx_gallery.gen_gallery"),
    *("site_gallery", "site_pages", "site_reference"),
]
default_role = "code"
smartquotes = False  # docstrings quote Python strings, which must stay fit to copy
myst_heading_anchors = 4

# The sidebar. It stands here so that the Markdown holds nothing that a repository browser cannot show.
site_contents = {
    "Learn": ["tutorial", "training", "units", "gallery/index"],
    "Switch": ["scikit-learn", "from-pytorch"],
    "Tables": ["tabular", "forecasting", "reading-tables"],
    "Science": ["surrogates", "equations"],
    "Run and deploy": ["files", "backends", "gpu", "scaling", "performance"],
    "Look up": ["api", "measurements", "project/CHANGELOG"],
    "Go inside": ["extending", "architecture", "project/CONTRIBUTING"],
}

autodoc_typehints = "none"  # the docstrings give the types in words
autosummary_generate = False
numpydoc_show_class_members = False
numpydoc_class_members_toctree = False
numpydoc_attributes_as_param_list = True
toc_object_entries_show_parents = "hide"

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "filename_pattern": runnable_examples(),
    "within_subsection_order": "site_gallery.position",
    "nested_sections": False,
    "download_all_examples": False,
    "remove_config_comments": True,
    "notebook_images": True,
    "capture_repr": (),
    "default_thumb_file": str(Path(__file__).parent / "images/network.png"),
    "min_reported_time": float("inf"),  # a time means nothing without its machine
    "write_computation_times": False,
    "show_signature": False,
    "thumbnail_size": (480, 260),
}

html_theme = "furo"
html_title = f"xpnn {release}"
html_static_path = ["_static"]
html_css_files = ["site.css"]
html_copy_source = False
html_show_copyright = False
copybutton_exclude = ".linenos, .gp, .go"  # prompts and output
