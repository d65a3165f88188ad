"""This file configures Sphinx, which builds the manual without using the network.

`make docs` treats every warning as an error, so a broken link or heading anchor fails the build.
"""

import importlib.metadata

project = "jaxgpu"
release = importlib.metadata.version("jaxgpu")

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

# A link can point to a heading down to this level, by the anchor that GitHub would give it.
myst_heading_anchors = 4
# In a docstring, `name` renders as code, as it does in Markdown.
default_role = "code"
# Sphinx typesets dashes but not quotes, because a quoted word such as "ortho" is a value to type.
smartquotes_action = "D"

# The docstrings describe the types. Annotations such as ArrayLike would expand to long unions.
autodoc_typehints = "none"
autodoc_member_order = "bysource"
# The classes that `explain` and `cache_info` return live in private modules, whose names stay out.
add_module_names = False
napoleon_use_ivar = True

html_theme = "furo"
html_title = f"jaxgpu {release}"
html_show_copyright = False
