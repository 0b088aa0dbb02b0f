"""Small steps of the layers that one backend does faster, or can export only, in its own way."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_cinit.backend.exporting import real_only_format
from keras_cinit.backend.tensors import Tensor, arrays
from keras_cinit.checks import Shape

IS_TORCH = keras.config.backend() == "torch"
_IS_JAX = keras.config.backend() == "jax"
_IS_TENSORFLOW = keras.config.backend() == "tensorflow"


def is_compiling() -> bool:
    """Whether ``torch.compile`` is tracing, which cannot follow bookkeeping by ``id``."""
    return IS_TORCH and arrays().compiler.is_compiling()


def convolve(x: Tensor, kernel: Tensor, strides: Shape, padding: str, dilation: Shape) -> Tensor:
    """Like ``keras.ops.conv`` with the channels last. The shapes imply the groups."""
    groups = x.shape[-1] // kernel.shape[-2]
    if _IS_TENSORFLOW and groups > 1:
        # Keras would hand groups to XLA, which is many times slower on a CPU and does not export.
        pieces = zip(ops.split(x, groups, -1), ops.split(kernel, groups, -1), strict=True)
        return arrays().concat([convolve(*each, strides, padding, dilation) for each in pieces], -1)
    if IS_TORCH and len(strides) == 3:
        # Keras would ask for a memory format that ONNX lacks. This view has it already.
        y = ops.conv(x.permute(0, 4, 1, 2, 3), kernel, strides, padding, "channels_first", dilation)
        return y.permute(0, 2, 3, 4, 1)
    return ops.conv(x, kernel, strides, padding, "channels_last", dilation)


def pad(x: Tensor, widths: list[tuple[int, int]], value: float = 0) -> Tensor:
    """Pad the spatial axes, which lie between the batch and the channels."""
    if not IS_TORCH:
        return ops.pad(x, [(0, 0), *widths, (0, 0)], constant_values=value)
    # Keras's `pad` would split the graph of `torch.compile`.
    last_axis_first = [0, 0, *(width for pair in reversed(widths) for width in pair)]
    return arrays().nn.functional.pad(x, last_axis_first, value=value)


def swap_parts(x: Tensor) -> Tensor:
    """Exchange each real part with its imaginary part, along the last axis."""
    if IS_TORCH:
        return x.reshape(-1, 2).roll(1, 1).reshape(x.shape)
    if (
        _IS_JAX and x.ndim > 1
    ):  # shifts along the whole axis vectorize, and a flip of each pair does not
        import jax

        zero, still = np.zeros((), x.dtype), [(0, 0, 0)] * (x.ndim - 1)
        left, right = (jax.lax.pad(x, zero, [*still, (step, -step, 0)]) for step in (-1, 1))
        return arrays().where(np.arange(x.shape[-1]) % 2 == 0, left, right)
    return arrays().reshape(ops.flip(arrays().reshape(x, (-1, 2)), 1), ops.shape(x))


def has_complex_views(x: Tensor) -> bool:
    """Whether PyTorch can compute on ``x`` as complex numbers, which spares it several passes."""
    if not IS_TORCH or is_compiling() or real_only_format():
        return False
    return x.dtype in (arrays().float32, arrays().float64)


def complex_view(pairs: Tensor) -> Tensor:
    """On PyTorch, read a last axis of 2 as complex numbers."""
    # A complex view must start at an even offset. A slice may not, and a compiler cannot ask.
    if is_compiling() or pairs.storage_offset() % 2:
        pairs = pairs.clone()
    return arrays().view_as_complex(pairs.contiguous())


def layer_normalization(
    x: Tensor, axes: Shape, gamma: Tensor | None, beta: Tensor | None, epsilon: float
) -> Tensor:
    """The complex layer normalization over the last axes, where `has_complex_views`."""
    torch = arrays()

    def view(interleaved: Tensor) -> Tensor:
        return complex_view(interleaved.unflatten(-1, (-1, 2)))

    centred = torch.view_as_real(view(x) - view(x).mean(axes, keepdim=True)).flatten(-2)
    # The real mean is 0 by now, and each part has half of the power.
    y = torch.nn.functional.layer_norm(centred, x.shape[-len(axes) :], eps=epsilon / 2)
    z = view(y) * 0.5**0.5 if gamma is None else view(y) * view(gamma * 0.5**0.5)
    y = torch.view_as_real(z).flatten(-2)
    return y if beta is None else y + beta


def unstack_pairs(pairs: Tensor, axis: int) -> list[Tensor]:
    """Split an axis of size 2."""
    if not (_IS_TENSORFLOW and axis == len(pairs.shape) - 1):
        return ops.unstack(pairs, axis=axis)
    tf = arrays()  # whose gradient would otherwise be the slow stacking below
    parts = tf.unstack(tf.transpose(tf.reshape(pairs, (-1, 2))))
    return [tf.reshape(part, ops.shape(pairs)[:-1]) for part in parts]


def stack_pairs(real: Tensor, imag: Tensor, axis: int) -> Tensor:
    """Undo `unstack_pairs`, but for the shape, which the caller sets."""
    if not (_IS_TENSORFLOW and axis == len(real.shape)):
        return arrays().stack([real, imag], axis)
    tf = arrays()  # which stacks along a last axis three times as slowly as it transposes
    return tf.transpose(tf.reshape(tf.stack([real, imag]), (2, -1)))


def for_both_parts(values: Tensor) -> Tensor:
    """Return float32 values twice, along a new last axis."""
    if IS_TORCH:
        return arrays().view_as_real(arrays().complex(values, values))
    return ops.broadcast_to(values[..., None], (*ops.shape(values), 2))


def sum_of_products(products: list[tuple[Tensor, Tensor]], start: Tensor | None) -> Tensor:
    """Return ``start + a * u + b * v + ...``, for large tensors a, b and vectors u, v, start."""
    if _IS_JAX:
        vectors = [v for _, v in products] + ([] if start is None else [start])
        vectors = list(computed_once(arrays().stack(vectors)))
        products = [(tensor, vectors[n]) for n, (tensor, _) in enumerate(products)]
        start = None if start is None else vectors[-1]
    (a, u), *others = products
    if not IS_TORCH:
        # With `start` last, XLA would compute the whole sum again for each of its users.
        return sum((b * v for b, v in others), a * u if start is None else start + a * u)
    total = a * u if start is None else start.addcmul(a, u)
    # In place spares a new tensor, but `vmap`, which wraps tensors, has no rule for it.
    in_place = not is_compiling() and arrays().func.debug_unwrap(total) is total
    for b, v in others:
        total = total.addcmul_(b, v) if in_place else total.addcmul(b, v)
    return total


def computed_once(small: Tensor) -> Tensor:
    """XLA would compile and compute a value anew for each use, unless it ends in a division."""
    if not _IS_JAX:
        return small
    import jax

    return small / jax.lax.optimization_barrier(arrays().ones_like(small))


def product_of_2x2(left: Tensor, right: Tensor) -> Tensor:
    """Multiply two stacks of 2×2 matrices. Except in PyTorch, a GPU rounds `@` to 10 bits."""
    if IS_TORCH:
        return left @ right
    if _IS_TENSORFLOW:  # whose slices take long to trace
        expand = arrays().expand_dims
        return arrays().reduce_sum(expand(left, 3) * expand(right, 1), 2)
    return left[:, :, :1] * right[:, :1] + left[:, :, 1:] * right[:, 1:]


def call_with_backward(
    forward: Callable[..., Tensor], backward: Callable[..., Any], *inputs: Tensor
) -> Tensor:
    """Return ``forward(*inputs)``, whose gradients are ``backward(*inputs, upstream)``."""
    if IS_TORCH:
        return _WithBackward.apply(forward, backward, *inputs)

    def both_passes(*inputs: Tensor) -> tuple[Tensor, Callable[..., Any]]:
        return forward(*inputs), lambda upstream: backward(*inputs, upstream)

    return ops.custom_gradient(both_passes)(*inputs)


if IS_TORCH:

    class _WithBackward(arrays().autograd.Function):  # type: ignore[misc]
        """Unlike Keras's ``custom_gradient``, this works under ``torch.func``."""

        generate_vmap_rule = True

        @staticmethod
        def forward(forward: Callable[..., Tensor], backward: Any, *inputs: Tensor) -> Tensor:
            return forward(*inputs)

        @staticmethod
        def setup_context(context: Any, arguments: Any, output: Tensor) -> None:
            _, context.backward_pass, *inputs = arguments
            context.save_for_backward(*inputs)

        @staticmethod
        def backward(context: Any, upstream: Tensor) -> Any:
            return None, None, *context.backward_pass(*context.saved_tensors, upstream)
