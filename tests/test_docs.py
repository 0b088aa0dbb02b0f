"""The code in the README, the manual and the docstrings runs as written."""

import doctest
import importlib
import pkgutil
import re
import textwrap

import keras
import numpy as np
import pytest
from helpers import BACKEND, ROOT
from matplotlib import pyplot

import keras_cinit

BLOCK = re.compile(r"^\.\. code-block:: python\n((?:\n|   .*\n)+)", re.MULTILINE)
PAGES = {
    path.name: blocks
    for path in (ROOT / "README.rst", *sorted((ROOT / "docs").glob("*.rst")))
    if (blocks := BLOCK.findall(path.read_text("utf-8")))
}


@pytest.mark.parametrize("page", PAGES)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "page"}
    for block in PAGES[page]:
        if "complexnn" not in block or BACKEND == "tensorflow":
            exec(compile(textwrap.dedent(block), page, "exec"), names)
    pyplot.close("all")
    assert {"keras_cinit", "ComplexRayleigh", "ComplexDense", "audit"} & set(names)


def test_the_readme_has_code():
    assert 'Dense(50, kernel_initializer=ComplexRayleigh("he"))' in PAGES["README.rst"][0]


def test_docstrings():
    results = [
        doctest.testmod(importlib.import_module(module.name), extraglobs={"keras": keras, "np": np})
        for module in pkgutil.walk_packages(keras_cinit.__path__, "keras_cinit.")
    ]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0
