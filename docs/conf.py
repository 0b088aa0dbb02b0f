project = "keras-cinit"
extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon"]
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
html_theme_options = {"page_width": "1100px"}
html_show_copyright = False
