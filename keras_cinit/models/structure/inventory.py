"""A model's layers by name, what each says that it is, and the kernels that follow from that."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, get_args

import keras

from keras_cinit import backend
from keras_cinit.initializers.base import ComplexInitializer
from keras_cinit.initializers.fan_scaled import FanScaledInitializer
from keras_cinit.models.structure import keras_complex, keras_layers
from keras_cinit.models.structure.kernels import Kernel, checked_variables, geometry_of
from keras_cinit.specs import KernelSpec, LayerSpec, Role

Path = tuple[keras.Layer, ...]

NORMALIZATION = "a normalization layer"


class Inventory:
    """Everything that can be known of a built model without following its data."""

    def __init__(self, model: keras.Layer) -> None:
        if not isinstance(model, keras.Layer):
            raise TypeError(f"`model` must be a Keras model. Received: model={model!r}")
        self.model = model
        # Outer layers come before the layers that lie in them.
        self.names = _names(model)
        if not model.built or (not all(x.built for x in self.names) and not model.weights):
            raise unbuilt_error(model)
        # None for a layer that does not describe itself, and that no adapter knows.
        self.specs: dict[keras.Layer, LayerSpec | None] = {}
        self._by_variable: dict[int, Kernel] = {}
        for layer, name in self.names.items():
            self._describe(layer, name)
        self._join_halves()
        self.kernels = list(dict.fromkeys(self._by_variable.values()))
        # Why a layer with weights has no kernel.
        self.skipped = {
            name: reason for layer, name in self.names.items() if (reason := self._skip(layer))
        }

    def kernel_in(self, variable: Any) -> Kernel | None:
        return self._by_variable.get(id(variable))

    def kernels_of(self, layer: keras.Layer) -> list[Kernel]:
        """The kernels that a layer describes. Tied layers describe the same one."""
        spec = self.specs.get(layer)
        weights = (k.weight for k in (spec.kernels if spec else ()))
        return [self._by_variable[id(w[0] if isinstance(w, Sequence) else w)] for w in weights]

    def recurrence_beside(self, kernel: Kernel) -> Kernel | None:
        """The recurrent kernel of the cell that a kernel lies in, if it lies in one."""
        siblings = self.kernels_of(kernel.layers[0])
        return next((sibling for sibling in siblings if sibling.spec.use == "recurrence"), None)

    def _describe(self, layer: keras.Layer, name: str) -> None:
        if hasattr(layer, "layer_spec"):
            spec = layer.layer_spec() if layer.built else None
        else:
            spec = keras_complex.describe(layer) or keras_layers.describe(layer)
        self.specs[layer] = spec
        if spec is None and not (layer.built and hasattr(layer, "layer_spec")):
            return
        try:
            for kernel in _kernels(layer, name, spec):
                for variable in kernel.variables:
                    self._by_variable.setdefault(id(variable), kernel)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"The `layer_spec()` of {name!r} is wrong. {error}") from None

    def _join_halves(self) -> None:
        """Make one complex kernel of each two real ones that `parts()` initialized."""
        halves: dict[Any, dict[Any, list[Kernel]]] = defaultdict(lambda: defaultdict(list))
        for kernel in self._by_variable.values():
            ours = kernel.spec.initializer
            seeded = isinstance(ours, FanScaledInitializer) and isinstance(ours.seed.given, int)
            if seeded and not kernel.is_complex:
                halves[ours.seed.given, kernel.geometry][ours.storage].append(kernel)
        for same_draw in halves.values():
            for real, imag in zip(same_draw["real"], same_draw["imag"], strict=False):
                joined = dataclasses.replace(
                    real,
                    name=f"{real.name}+{imag.name}",
                    layers=real.layers + imag.layers,
                    variables=real.variables + imag.variables,
                )
                self._by_variable |= {id(variable): joined for variable in joined.variables}

    def _skip(self, layer: keras.Layer) -> str | None:
        spec = self.specs[layer]
        if spec is not None and spec.kernels:
            return None
        if not layer.built and has_initializer(layer):
            return "never built"
        if spec is not None and spec.role == "normalization":
            return NORMALIZATION
        if all(map(self.kernel_in, backend.own_weights(layer))):
            return None
        if spec is None:
            return f"{type(layer).__name__} has no layer_spec(), so its weights are not known"
        return f"{type(layer).__name__} has weights, but no kernel that can be drawn"


def _kernels(layer: keras.Layer, name: str, spec: Any) -> list[Kernel]:
    if not isinstance(spec, LayerSpec):
        raise TypeError(f"It must return a LayerSpec. Received: {spec!r}")
    if spec.role not in get_args(Role):
        raise ValueError(f"`role` must be one of {list(get_args(Role))}. Received: {spec.role!r}")
    listed = isinstance(spec.kernels, list | tuple)
    if not listed or not all(isinstance(kernel, KernelSpec) for kernel in spec.kernels):
        raise TypeError(f"`kernels` must be a list of KernelSpec. Received: {spec.kernels!r}")
    kernels = []
    for kernel in spec.kernels:
        variables = checked_variables(layer, kernel)
        # A table comes first, and gives its name to the layer, whatever else the layer holds.
        is_main = kernel is spec.kernels[0 if "table" in spec.kernels[0].use else -1]
        kernels.append(
            Kernel(
                name if is_main else f"{name}/{variables[0].name}",
                (layer,),
                kernel,
                variables,
                geometry_of(kernel, tuple(variables[0].shape)),
                is_last=kernel is spec.kernels[-1],
                is_interleaved=not keras_complex.is_theirs(layer),
            )
        )
    return kernels


def is_ours_without_a_fan(initializer: Any) -> bool:
    """Whether it draws a state-space model's weights, which no fan has a say in."""
    return isinstance(initializer, ComplexInitializer) and not isinstance(
        initializer, FanScaledInitializer
    )


def unbuilt_error(layer: keras.Layer) -> ValueError:
    return ValueError(
        f"{layer.name!r} is not built, so it has no weights yet. Give the model an "
        "`Input`, or call it on a batch first."
    )


def has_initializer(layer: keras.Layer) -> bool:
    return any(name.endswith("_initializer") for name in vars(layer))


def _names(model: keras.Layer) -> dict[keras.Layer, str]:
    paths: dict[keras.Layer, Path] = {}

    def visit(path: Path) -> None:
        if paths.setdefault(path[-1], path) is path:
            for child in backend.sublayers(path[-1]):
                visit((*path, child))

    visit((model,))
    # Models stay out of a name unless it needs them: "attention/query", "dense_3".
    short = [
        "/".join(x.name for x in path if x is path[-1] or not isinstance(x, keras.Model))
        for path in paths.values()
    ]
    uses = Counter(short)
    named: dict[str, keras.Layer] = {}
    for name, path in zip(short, paths.values(), strict=True):
        if uses[name] > 1:
            name = "/".join(x.name for x in path)
        named[f"{name}#{len(named)}" if name in named else name] = path[-1]
    return {layer: name for name, layer in named.items()}
