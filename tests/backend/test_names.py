"""The import changes nothing in Keras, and a private name that moves costs only what needs it."""

import ast
import re
import warnings

import keras
import numpy as np
import pytest
from helpers import ROOT, Chain, array, run_python
from numpy.testing import assert_allclose

import keras_cinit as kc
from keras_cinit import backend, guard
from keras_cinit.backend import graphs, names, wrapping

SOURCES = {path: path.read_text("utf-8") for path in (ROOT / "keras_cinit").rglob("*.py")}
LOOKUP = r'\b(?:member|find|wrap)\((?:[^()"]|\([^()]*\))*?(?:"[\w.]+", )?"(\w+)"[,)]'
PRIVATE = sorted(
    {
        name
        for path, text in SOURCES.items()
        if path.parent.name == "backend"
        for name in re.findall(LOOKUP, text)
    }
)


def test_no_module_imports_from_the_inside_of_keras():
    for path, text in SOURCES.items():
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert "keras.src" not in ast.unparse(node), path
    assert {"_make_function", "in_stateless_scope", "_flatten_layers", "Functional"} <= {*PRIVATE}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("gone", PRIVATE)
def test_without_a_private_name(gone, monkeypatch, tmp_path):
    """Keras itself needs the name, so it is hidden from the one function that looks names up."""

    def hiding(owner, name, default):
        return default if name == gone else getattr(owner, name, default)

    monkeypatch.setattr(names, "getattr", hiding, raising=False)
    monkeypatch.setattr(names, "_reported", set())
    monkeypatch.setattr(guard, "_is_installed", False)
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always", UserWarning)
        warnings.simplefilter("ignore", DeprecationWarning)
        inputs, x = keras.Input((2,)), np.array([[3, 4]], "float32")
        dense = kc.layers.ComplexDense(1, kernel_initializer=kc.ComplexUnitary(), use_bias=False)
        keras.Model(inputs, kc.ops.conj(dense(inputs))).save(tmp_path / "model.keras")
        y = Chain([keras.saving.load_model(tmp_path / "model.keras"), kc.layers.ModReLU()])(x)
        assert_allclose(array(kc.losses.ComplexMeanSquaredError()(0 * x, y)), 25, rtol=1e-5)
    assert len(told) <= 1
    assert all(f"no longer has `{gone}`" in str(warning.message) for warning in told)


@pytest.mark.parametrize(
    ("gone", "use"),
    [
        ("_flatten_layers", kc.audit),
        ("_trainable_variables", kc.reinitialize),
        ("AutocastScope", lambda _: backend.autocast(None)),
        ("_keras_history", lambda _: graphs.origin(keras.KerasTensor((1,)))),
    ],
)
def test_a_tool_says_which_name_it_misses(gone, use, monkeypatch):
    def hiding(owner, name, default):
        return default if name == gone else getattr(owner, name, default)

    model = keras.Sequential([keras.Input((2,)), kc.layers.ComplexDense(1)])
    monkeypatch.setattr(names, "getattr", hiding, raising=False)
    with pytest.raises(backend.KerasChangedError, match=f"no longer has `{gone}`.*still work"):
        use(model)


def test_a_wrapper_passes_on_what_it_does_not_know():
    class Future:
        def method(self, *args, **kwargs):
            return args, kwargs

    wrappers = guard._compute_loss, guard._call_loss, guard._update_metrics, guard._add_weight
    for wrapper in (*wrappers, guard._call, guard._stateless_call, guard._within):
        cls = type("Subclass", (Future,), {})
        wrapping.wrap(cls, "method", wrapper, "")
        assert cls().method(1, method=2, new=3) == ((1,), {"method": 2, "new": 3})


def test_importing_changes_nothing_and_the_wrappers_go_in_once():
    script = """
        import importlib, inspect, sys, warnings
        import keras, numpy as np

        def methods():
            modules = [m for name, m in list(sys.modules.items()) if name.startswith("keras.src")]
            classes = {c for m in modules for c in vars(m).values() if type(c) is type}
            classes |= {keras.Layer, keras.Model, keras.layers.SpectralNormalization}
            found = {(c, n): inspect.getattr_static(c, n, None) for c in classes for n in dir(c)}
            return {key: value for key, value in found.items() if inspect.isfunction(value)}

        # A name that is really gone, and not only hidden.
        del sys.modules["keras.src.backend.common.stateless_scope"].in_stateless_scope
        before = methods()
        import keras_cinit as kc
        with warnings.catch_warnings(record=True) as told:
            kc.ScaledUniformFanIn()((2, 2)), kc.ScaledNormalFanIn()((2, 2))
        assert len(told) == 1
        assert before.items() <= methods().items()

        kc.layers.ComplexDense(1)
        wrapped = methods()
        assert not before.items() <= wrapped.items()
        for name in [name for name in sys.modules if name.startswith("keras_cinit")]:
            del sys.modules[name]
        model = keras.Sequential([importlib.import_module("keras_cinit").layers.ComplexDense(1)])
        assert wrapped.items() <= methods().items()
        try:
            model(np.ones((1, 2), "complex64"))
        except ValueError as error:
            print(error)
    """
    assert "interleave(z)" in run_python(script)
