"""Small steps of the layers that one backend does faster, or can export only, in its own way."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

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
    if _IS_JAX:  # shifts along the whole axis vectorize, and a flip of each pair does not
        import jax

        zero, still = np.zeros((), x.dtype), [(0, 0, 0)] * (x.ndim - 1)
        left, right = (jax.lax.pad(x, zero, [*still, (step, -step, 0)]) for step in (-1, 1))
        return arrays().where(np.arange(x.shape[-1]) % 2 == 0, left, right)
    return arrays().reshape(ops.flip(arrays().reshape(x, (-1, 2)), 1), ops.shape(x))


def for_both_parts(values: Tensor) -> Tensor:
    """Return float32 values twice, along a new last axis."""
    if IS_TORCH:
        return arrays().view_as_real(arrays().complex(values, values))
    return ops.broadcast_to(values[..., None], (*ops.shape(values), 2))


def sum_of_products(products: list[tuple[Tensor, Tensor]], start: Tensor | None) -> Tensor:
    """Return ``start + a * u + b * v + ...``, for large tensors a, b and vectors u, v, start."""
    (a, u), *others = products
    if IS_TORCH:
        total = a * u if start is None else start.addcmul(a, u)
        # In place spares a new tensor, but `vmap`, which wraps tensors, has no rule for it.
        in_place = not is_compiling() and arrays().func.debug_unwrap(total) is total
        for b, v in others:
            total = total.addcmul_(b, v) if in_place else total.addcmul(b, v)
        return total
    total = sum((b * _computed_once(v) for b, v in others), a * _computed_once(u))
    return total if start is None else total + _computed_once(start)


def _computed_once(vector: Tensor) -> Tensor:
    """XLA would compute a vector anew for each row that uses it, unless it ends in a division."""
    if not _IS_JAX:
        return vector
    import jax

    return vector / jax.lax.optimization_barrier(arrays().ones_like(vector))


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


def gather_at_maxima(x: Tensor, score: Tensor, window: Shape, strides: Shape) -> Tensor:
    """On PyTorch, return the pair in ``x`` where ``score`` is greatest in each window.

    Channels are last, and ``x`` has two for each of ``score``'s.
    """
    torch, rank = arrays(), len(window)
    pool = getattr(torch.nn.functional, f"max_pool{rank}d")
    _, best = pool(
        score.permute(0, rank + 1, *range(1, rank + 1)), window, strides, return_indices=True
    )
    best = best.permute(0, *range(2, rank + 2), 1)
    index = best.flatten(1, rank).unsqueeze(-1).expand(-1, -1, -1, 2)
    pairs = x.reshape(x.shape[0], -1, score.shape[-1], 2).gather(1, index)
    return pairs.reshape(*best.shape[:-1], x.shape[-1])
