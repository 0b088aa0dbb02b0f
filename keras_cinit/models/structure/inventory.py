"""A model's layers by name, what each says that it is, and the kernels that follow from that."""

import dataclasses
import inspect
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import keras

from keras_cinit import backend
from keras_cinit.initializers.base import ComplexInitializer
from keras_cinit.initializers.fan_scaled import FanScaledInitializer
from keras_cinit.models.structure import keras_complex, keras_layers
from keras_cinit.models.structure.kernels import (
    Kernel,
    check_literal,
    checked_variables,
    geometry_of,
)
from keras_cinit.models.structure.scopes import has_initializer, refuse_unbuilt
from keras_cinit.specs import KernelSpec, LayerSpec, Role

type Path = tuple[keras.Layer, ...]

NORMALIZATION = "a normalization layer"


class Inventory:
    """Everything that can be known of a built model without following its data."""

    def __init__(self, model: keras.Layer) -> None:
        if not isinstance(model, keras.Layer):
            raise TypeError(f"`model` must be a Keras model. Received: model={model!r}")
        self.model = model
        # Outer layers come before the layers that lie in them.
        self.names = _names(model)
        if type(model).call in (keras.Model.call, keras.Layer.call):
            parts = " and ".join(repr(x.name) for x in backend.sublayers(model) if x.weights)
            raise ValueError(
                f"{model.name!r} has no `call`, so the way through it is not known. Pass each of "
                f"its parts on its own: {parts or 'it has none with weights'}."
            )
        if not model.built or (not all(x.built for x in self.names) and not model.weights):
            refuse_unbuilt(model)
        # None for a layer that does not describe itself, and that no adapter knows.
        self.specs: dict[keras.Layer, LayerSpec | None] = {}
        self._by_variable: dict[int, Kernel] = {}
        for layer, name in self.names.items():
            self._describe(layer, name)
        self._join_halves()
        self.kernels = list(dict.fromkeys(self._by_variable.values()))
        for kernel in filter(None, map(self.kernel_in, keras_layers.normalized(self.names))):
            kernel.is_normalized = True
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

    def argument_shapes(self) -> dict[str, Any]:
        """For a layer that is called with several tensors, the shape of each by its name."""
        shapes = (self.model.get_build_config() or {}).get("shapes_dict", {})
        named = {n: shapes.get(f"{n}_shape") for n in inspect.signature(self.model.call).parameters}
        return {name: shape for name, shape in named.items() if shape}

    def arguments(self, batch: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The positional and the keyword arguments with which the model takes a batch."""
        if len(names := self.argument_shapes()) < 2:
            return (batch,), {}
        return (), batch if isinstance(batch, dict) else dict(zip(names, batch, strict=False))

    def select(self, chosen: Any) -> set[keras.Layer]:
        """Return the layers that a `layers` argument means, with all that lie in them."""
        if chosen is None:
            return set(self.names)
        by_name = defaultdict(list)
        for layer in self.names:
            by_name[layer.name].append(layer)
        by_name |= {name: [layer] for layer, name in self.names.items()}
        selected = set()
        for item in [chosen] if isinstance(chosen, str | keras.Layer) else chosen:
            if not isinstance(item, str | keras.Layer):
                raise TypeError(f"`layers` takes layers or their names. Received: {item!r}")
            found = by_name[item] if isinstance(item, str) else [item] * (item in self.names)
            if len(found) != 1:
                like = [self.names[x] for x in found] or list(self.names.values())[1:9]
                problem = "names several layers" if found else "is no layer"
                raise ValueError(
                    f"{getattr(item, 'name', item)!r} in `layers` {problem} of this model. "
                    f"Among its own are {like}."
                )
            selected |= {*found, *backend.sublayers(found[0], recursive=True)}
        if not selected:
            raise ValueError("`layers` is empty. Name at least one layer, or pass None for all.")
        return selected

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
        if getattr(layer, "quantization_mode", None) and backend.own_weights(layer):
            return keras_layers.QUANTIZED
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
    check_literal("role", spec.role, Role)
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
