"""How a layer describes itself to the model tools."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import keras

type Role = Literal[
    "linear", "activation", "normalization", "passthrough", "recurrent", "attention", "opaque"
]
type KernelUse = Literal["product", "table", "tied_table", "recurrence"]
type Packing = Literal["stacked", "stacked_last", "concatenated"]


@dataclasses.dataclass(frozen=True, eq=False)
class KernelSpec:
    """One kernel of a layer: which weights hold it, and what its axes mean.

    Args:
        weight: One of the layer's variables, or a pair of them that hold the real and
            the imaginary part.
        storage: How one variable packs both parts of a complex kernel: ``"stacked"``,
            ``"stacked_last"`` or ``"concatenated"``. With ``None`` it is a real kernel.
        input_axes: The axes that the layer sums over. As for the initializers, axes
            index the kernel, never the axis that packs its parts. By default the kernel
            is ``(*window, inputs, outputs)``.
        output_axes: The axes of the layer's outputs. Give both lists or neither. An axis
            that is in both is a window; one that is in neither holds separate kernels.
        use: ``"product"`` if it multiplies the input, ``"table"`` if rows are looked up
            in it, ``"tied_table"`` if that table is also the model's output layer, or
            ``"recurrence"`` if it multiplies the layer's own state.
        groups: Into how many separate kernels the last axis is cut, as in a grouped
            convolution or the gates of a recurrent cell.
        strides: A convolution's strides.
        transposed: Whether the strides spread the input out, as a transposed convolution
            does. Each output then meets only a share of the window.
        bias: The variable that is added to this kernel's product, if any.
        initializer: The initializer as the layer's user gave it, if the layer adapts it
            before it passes it to ``add_weight``.

    >>> layer = keras.Layer()
    >>> per_mode = layer.add_weight(shape=(2, 16, 32, 32), initializer="zeros")
    >>> spec = KernelSpec(per_mode, storage="stacked", input_axes=[1], output_axes=[2])
    """

    weight: keras.Variable | Sequence[keras.Variable]
    storage: Packing | None = None
    input_axes: Sequence[int] | None = None
    output_axes: Sequence[int] | None = None
    _: dataclasses.KW_ONLY
    use: KernelUse = "product"
    groups: int = 1
    strides: Sequence[int] = ()
    transposed: bool = False
    bias: keras.Variable | None = None
    initializer: Any = None


@dataclasses.dataclass(frozen=True, eq=False)
class LayerSpec:
    """What a layer is. A built layer returns one from its ``layer_spec()`` method.

    Args:
        role: One of

            - ``"linear"``: its output is proportional to each of its kernels, but for a
              bias and for the function in its ``activation`` attribute, if it has one;
            - ``"activation"``: a function of each unit on its own;
            - ``"normalization"``: its output's power does not depend on its input's;
            - ``"passthrough"``: it moves, drops or averages values;
            - ``"recurrent"``: it carries a state along a sequence, and starts well if each of its
              kernels keeps the power. Weights that it does not list, such as eigenvalues, are
              never changed;
            - ``"attention"``: it averages values by the likeness of queries and keys, through
              four sublayers named ``query``, ``key``, ``value`` and ``attention_output``;
            - ``"opaque"``: anything else. The tools measure it, and do not repair it.
        kernels: A :class:`KernelSpec` for each kernel, in the order of their use.
        axis: The axis of its output's features: 1 for channels first.
        power_gain: By how much a passthrough layer multiplies the power in training:
            1 / (1 - rate) for dropout.

    >>> class Projection(keras.Layer):
    ...     def build(self, input_shape):
    ...         self.w = self.add_weight(shape=(input_shape[-1], 4))
    ...     def call(self, x):
    ...         return x @ self.w
    ...     def layer_spec(self):
    ...         return LayerSpec("linear", [KernelSpec(self.w)])
    """

    role: Role
    kernels: Sequence[KernelSpec] = ()
    _: dataclasses.KW_ONLY
    axis: int = -1
    power_gain: float = 1.0


def dropout_gain(rate: float) -> float:
    """Dropout keeps the mean, by amplifying what it does not drop, and so adds to the power."""
    return 1 / (1 - rate) if rate < 1 else 1.0


def max_pooling_gain(window: int) -> float:
    """Estimate by how much the largest of ``window`` values exceeds their mean power.

    The largest of n independent complex Gaussians has 1 + 1/2 + ... + 1/n times the
    power. Real ones gain somewhat more, and neighbours that are alike gain less.
    """
    return sum(1 / n for n in range(1, window + 1))
