"""Finding a model's kernels, with their storage and true fans."""

import dataclasses
from collections import Counter, defaultdict
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers

from keras_cinit import backend
from keras_cinit.initializers.base import ComplexInitializer
from keras_cinit.layers.linear import ComplexLinear
from keras_cinit.models.geometry import Geometry, geometry_of
from keras_cinit.storage import STORAGES

Path = tuple[keras.Layer, ...]

# Classes go by name, since keras-complex is optional and some of Keras's are private.
# class: the names of its kernels, the one that feeds the activation last
_STOCK_KERNELS = {
    "Dense": ["kernel"],
    "EinsumDense": ["kernel"],
    "BaseConv": ["kernel"],
    "BaseConvTranspose": ["kernel"],
    "BaseDepthwiseConv": ["kernel"],
    "BaseSeparableConv": ["depthwise_kernel", "pointwise_kernel"],
    "Embedding": ["embeddings"],
    **{
        cell: ["recurrent_kernel", "kernel"]
        for cell in ("SimpleRNNCell", "GRUCell", "LSTMCell", "ConvLSTMCell")
    },
}
_NORMALIZATIONS = {
    *(f"{kind}Normalization" for kind in ("Batch", "Group", "Layer", "RMS", "Unit")),
    "ComplexBatchNormalization",
    "ComplexLayerNorm",
}


@dataclasses.dataclass(frozen=True, eq=False)
class Kernel:
    name: str
    # One layer, or the two that `parts()` initialized.
    layers: tuple[keras.Layer, ...]
    # For each, the layer at whose output it is seen: itself, or a loop around it.
    hosts: tuple[keras.Layer, ...]
    variables: tuple[keras.Variable, ...]
    # "real" for a real kernel, "paired" for two variables, or one that packs both parts.
    storage: str
    geometry: Geometry
    # Whether its product goes straight into the layer's activation.
    is_last: bool

    @property
    def is_complex(self) -> bool:
        return self.storage != "real"

    @property
    def is_frozen(self) -> bool:
        return not all(variable.trainable for variable in self.variables)

    @property
    def is_in_recurrence(self) -> bool:
        return isinstance(self.hosts[0], layers.RNN) or hasattr(self.layers[0], "state_size")

    @property
    def initializer(self) -> Any:
        return getattr(self.layers[0], self.initializer_attribute, None)

    @property
    def initializer_attribute(self) -> str:
        name = self.variables[0].name.removeprefix("real_")
        if name == "kernel" and hasattr(self.layers[0], "depth_multiplier"):
            name = "depthwise"
        return name.removesuffix("_kernel") + "_initializer"

    @property
    def needed_storage(self) -> str | None:
        """The storage that its initializer should have had, if it has a wrong one."""
        if not isinstance(self.initializer, ComplexInitializer) or self.storage == "stacked":
            return None
        if self.storage == "concatenated":
            fitting = ["concatenated"]
        elif len(self.variables) > len(self.layers):  # one initializer, called twice
            fitting = ["part"]
        else:
            fitting = ["part", "real", "imag"]
        return None if self.initializer.storage in fitting else fitting[0]

    def read(self) -> list[np.ndarray]:
        """Return the real and imaginary part, or the one part of a real kernel."""
        arrays = [keras.ops.convert_to_numpy(variable) for variable in self.variables]
        views = (view for array in arrays for view in _storage(self.storage).parts(array))
        return [view for view in views if view is not None]

    def pack(self, parts: np.ndarray) -> list[np.ndarray]:
        """Undo `read`: return a value for each variable."""
        if self.storage == "concatenated":
            return [np.concatenate(parts, axis=-1)]
        return [parts] if self.storage == "stacked" else list(parts)


class Inventory(NamedTuple):
    kernels: list[Kernel]
    # Each layer by name, after the layers that it lies in.
    paths: dict[str, Path]
    # Why a layer with weights gave no kernel.
    skipped: dict[str, str]

    @property
    def layers(self) -> list[keras.Layer]:
        return [path[-1] for path in self.paths.values()]

    @property
    def outside_loops(self) -> list[keras.Layer]:
        """The layers that run eagerly, so that their values can be seen."""
        return [path[-1] for path in self.paths.values() if _recurrence(path[:-1]) is None]


def find_kernels(model: keras.Layer) -> Inventory:
    if not isinstance(model, keras.Layer):
        raise TypeError(f"`model` must be a Keras model. Received: model={model!r}")
    inventory = Inventory([], _named_paths(model), {})
    if not model.built or (not model.weights and not all(x.built for x in inventory.layers)):
        raise unbuilt_error(model)
    seen: set[int] = set()
    for name, path in inventory.paths.items():
        layer = path[-1]
        found = _kernels_of(name, path)
        if found:
            # Tied layers share a variable, which is one kernel.
            inventory.kernels.extend(k for k in found if id(k.variables[0]) not in seen)
            seen.update(id(k.variables[0]) for k in found)
        elif is_normalization(layer):
            inventory.skipped[name] = "a normalization layer"
        elif backend.own_weights(layer):
            inventory.skipped[name] = f"no kernel of a known kind in {type(layer).__name__}"
        elif not layer.built and has_initializer(layer):
            inventory.skipped[name] = "never built"
    return inventory._replace(kernels=_join_halves(inventory.kernels))


def unbuilt_error(layer: keras.Layer) -> ValueError:
    return ValueError(
        f"{layer.name!r} is not built, so it has no weights yet. Give the model an "
        "`Input`, or call it on a batch first."
    )


def has_initializer(layer: keras.Layer) -> bool:
    return any(name.endswith("_initializer") for name in vars(layer))


def is_normalization(layer: keras.Layer) -> bool:
    return any(cls.__name__ in _NORMALIZATIONS for cls in type(layer).__mro__)


def _named_paths(model: keras.Layer) -> dict[str, Path]:
    paths: dict[int, Path] = {}

    def visit(path: Path) -> None:
        if paths.setdefault(id(path[-1]), path) is path:
            for child in backend.sublayers(path[-1]):
                visit((*path, child))

    visit((model,))
    # Models stay out of a name unless it needs them: "attention/query", "dense_3".
    short = [
        "/".join(x.name for x in path if x is path[-1] or not isinstance(x, keras.Model))
        for path in paths.values()
    ]
    uses = Counter(short)
    named: dict[str, Path] = {}
    for name, path in zip(short, paths.values(), strict=True):
        if uses[name] > 1:
            name = "/".join(x.name for x in path)
        named[f"{name}#{len(named)}" if name in named else name] = path
    return named


def _recurrence(path: Path) -> keras.Layer | None:
    return next((layer for layer in path if isinstance(layer, layers.RNN)), None)


def _kernels_of(name: str, path: Path) -> list[Kernel]:
    layer = path[-1]
    classes = {(c.__module__.partition(".")[0], c.__name__) for c in type(layer).__mro__}
    if isinstance(layer, ComplexLinear):
        storage, groups = "stacked", [["kernel"]]
    elif ("complexnn", "ComplexDense") in classes:
        storage, groups = "paired", [["real_kernel", "imag_kernel"]]
    elif ("complexnn", "ComplexConv") in classes:
        storage, groups = "concatenated", [["kernel"]]
    else:
        known = (names for cls, names in _STOCK_KERNELS.items() if ("keras", cls) in classes)
        storage, groups = "real", [[weight] for weight in next(known, [])]

    host = _recurrence(path)
    if host is None:
        timed = len(path) > 1 and isinstance(path[-2], layers.TimeDistributed)
        host = path[-2] if timed and getattr(layer, "axis", -1) == -1 else layer
    # A quantized kernel holds integers, which are no initializer's business.
    weights = {w.name: w for w in backend.own_weights(layer) if "float" in w.dtype}
    return [
        Kernel(
            name if group is groups[-1] else f"{name}/{group[0]}",
            (layer,),
            (host,),
            tuple(weights[weight] for weight in group),
            storage,
            geometry_of(layer, group[0], _storage(storage).kernel_shape(weights[group[0]].shape)),
            is_last=group is groups[-1],
        )
        for group in groups
        if group[0] in weights
    ]


def _join_halves(kernels: list[Kernel]) -> list[Kernel]:
    """Make one complex kernel of each two real ones that `parts()` initialized."""
    halves: dict[Any, dict[str | None, list[Kernel]]] = defaultdict(lambda: defaultdict(list))
    for kernel in kernels:
        ours = kernel.initializer
        seeded = isinstance(ours, ComplexInitializer) and isinstance(ours.seed.given, int)
        if seeded and not kernel.is_complex:
            halves[ours.seed.given, kernel.geometry][ours.storage].append(kernel)
    joined = {kernel: kernel for kernel in kernels}
    for same_draw in halves.values():
        for real, imag in zip(same_draw["real"], same_draw["imag"], strict=False):
            del joined[imag]
            joined[real] = dataclasses.replace(
                real,
                name=f"{real.name}+{imag.name}",
                layers=real.layers + imag.layers,
                hosts=real.hosts + imag.hosts,
                variables=real.variables + imag.variables,
                storage="paired",
            )
    return list(joined.values())


def _storage(name: str) -> Any:
    return STORAGES["real" if name == "paired" else name]
