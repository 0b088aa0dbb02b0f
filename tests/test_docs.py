"""The code in the README, the manual and the docstrings runs as written, and help() is whole."""

import doctest
import importlib
import inspect
import pkgutil
import re
import textwrap

import keras
import numpy as np
import pytest
from helpers import BACKEND, ROOT
from matplotlib import pyplot

import keras_cinit as kc


def blocks(path, language):
    pattern = rf"^\.\. code-block:: {language}\n((?:\n|   .*\n)+)"
    return list(map(textwrap.dedent, re.findall(pattern, path.read_text("utf-8"), re.MULTILINE)))


README = ROOT / "README.rst"
PAGES = [path for path in (README, *sorted(ROOT.glob("docs/*.rst"))) if blocks(path, "python")]
# A block with this text runs only on these backends.
BACKENDS = {
    "complexnn": ["tensorflow"],
    "complextorch": ["torch"],
    "tf_saved_model": ["tensorflow", "jax"],
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of the converter to a SavedModel
@pytest.mark.parametrize(
    "page",
    [pytest.param(p, id=p.name, marks=[pytest.mark.slow] * (p.stem == "tutorial")) for p in PAGES],
)
def test_page(page, tmp_path, monkeypatch, capsys):
    """The pages hold their own assertions, and any text block is what their code prints."""
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "page"}
    for block in blocks(page, "python"):
        if all(BACKEND in backends for text, backends in BACKENDS.items() if text in block):
            if "import complextorch" in block:
                pytest.importorskip("complextorch", reason="needs the extra `peers`")
            exec(compile(block, page.name, "exec"), names)
    pyplot.close("all")

    def words(text):
        """Without the figures, since Keras's random numbers differ between backends."""
        return re.findall("[A-Za-z_]{2,}", text)

    if shown := blocks(page, "text"):
        assert words(capsys.readouterr().out) == words("".join(shown))


@pytest.mark.parametrize(
    "name", [module.name for module in pkgutil.walk_packages(kc.__path__, "keras_cinit.")]
)
def test_docstring_examples(name):
    module = importlib.import_module(name)
    assert not doctest.testmod(module, extraglobs={"keras": keras, "np": np}).failed


PUBLIC = {
    name: value
    for module in (kc, kc.layers, kc.ops, kc.losses, kc.metrics)
    for name in module.__all__
    if not inspect.ismodule(value := getattr(module, name))
}


@pytest.mark.parametrize("name", PUBLIC)
def test_help_stands_alone(name):
    text = PUBLIC[name].__doc__
    assert ">>> " in text
    # The three results are made by the tools, and their fields have comments of their own.
    for parameter in inspect.signature(PUBLIC[name]).parameters.values():
        assert parameter.kind is not parameter.VAR_POSITIONAL
        if name not in ("Report", "Finding", "Changes"):
            assert re.search(rf"\b{parameter.name}\b[\w, *]*:", text), parameter.name
