"""h[t] = λ·h[t−1] + x[t] from a state of zero, in the way that suits each backend.

x and h are (batch, steps, 2n) and λ is (2n,), all interleaved. The gradient g of x is the same
recurrence, backwards, with the conjugate of λ. That of λ is the sum of g[t]·conj(h[t−1]).

On a CPU, XLA runs a plain loop well. On a GPU each step costs time to start, so there it takes
log₂(steps) passes over the whole sequence. Without XLA, each operation costs time to start. So
PyTorch, and TensorFlow at changing lengths, cut the sequence into about √steps blocks and run those
side by side: once from zero, to find what each adds to the state, and again from its true start.
"""

import math
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_cinit.backend.exporting import real_only_format
from keras_cinit.backend.loops import loop, with_known_shape
from keras_cinit.backend.tensors import Tensor, arrays

_BACKEND = keras.config.backend()


def scan(x: Tensor, eigenvalues: Tensor) -> Tensor:
    """Return every state. The operands are float32 or float64."""
    if x.shape[1] == 0:
        return x
    if x.shape[1] == 1:
        # An exporter may have put 1 for an unknown length. Then this fails on any other length.
        return arrays().reshape(x, (ops.shape(x)[0], 1, x.shape[2]))
    return _scan(x, eigenvalues)


def times(eigenvalues: Tensor) -> Callable[[Tensor], Tensor]:
    """Return the function h ↦ λ·h."""
    reshape, stack = arrays().reshape, arrays().stack
    real, imag = ops.unstack(reshape(eigenvalues, (-1, 2)), axis=1)
    same, crossed = (reshape(stack(pair, 1), (-1,)) for pair in ([real, real], [-imag, imag]))
    return lambda h: same * h + crossed * _swapped(h)


def _swapped(h: Tensor) -> Tensor:
    *others, width = ops.shape(h)
    pairs = arrays().reshape(h, (*others, width // 2, 2))
    return arrays().reshape(ops.flip(pairs, len(others) + 1), (*others, width))


def _conjugate(eigenvalues: Tensor) -> Tensor:
    real, imag = ops.unstack(arrays().reshape(eigenvalues, (-1, 2)), axis=1)
    return arrays().reshape(arrays().stack([real, -imag], 1), (-1,))


def _from_products(same: Tensor, crossed: Tensor) -> Tensor:
    """Return the sum of g·conj(h), from the sums of g * h and of g * swapped(h)."""
    (rr, ii), (ri, ir) = (
        ops.unstack(arrays().reshape(s, (-1, 2)), axis=1) for s in (same, crossed)
    )
    return arrays().reshape(arrays().stack([rr + ii, ir - ri], 1), (-1,))


def _by_doubling(x: Tensor, eigenvalues: Tensor) -> Tensor:
    """Take log₂(steps) passes of plain arithmetic, which any compiler or exporter can follow."""
    reach = 1
    while reach < x.shape[1]:
        multiply = times(eigenvalues)
        x = ops.concatenate([x[:, :reach], x[:, reach:] + multiply(x[:, :-reach])], 1)
        eigenvalues, reach = multiply(eigenvalues), 2 * reach
    return x


def _of_the_eigenvalues(g: Tensor, h: Tensor) -> Tensor:
    """Return the gradient of λ, given that of x."""
    now, before = g[:, 1:], h[:, :-1]
    return _from_products(*(ops.sum(now * other, (0, 1)) for other in (before, _swapped(before))))


def _under_xla(x: Tensor, eigenvalues: Tensor, reverse: bool) -> Tensor:
    if not _is_on_a_cpu():
        order = (lambda x: ops.flip(x, 1)) if reverse else (lambda x: x)
        return order(_by_doubling(order(x), eigenvalues))
    # It overwrites x step by step. XLA's own scans would transpose x, there and back.
    steps, multiply = x.shape[1], times(eigenvalues)

    def step(count: Tensor, carry: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        (h, x), t = carry, steps - 1 - count if reverse else count
        h = multiply(h) + _read(x, t)
        return h, _write(x, t, h)

    return ops.fori_loop(0, steps, step, (ops.zeros_like(x[:, :1]), x))[1]


def _gradients_under_xla(upstream: Tensor, h: Tensor, eigenvalues: Tensor) -> tuple[Tensor, Tensor]:
    g = _under_xla(upstream, _conjugate(eigenvalues), True)
    if not _is_on_a_cpu():
        return g, _of_the_eigenvalues(g, h)

    def add(t: Tensor, sums: Any) -> Any:  # on a CPU, XLA's own sum is several times slower
        now, before = _read(g, t), _read(h, t - 1)
        return sums[0] + now * before, sums[1] + now * _swapped(before)

    sums = ops.fori_loop(1, h.shape[1], add, (ops.zeros_like(h[:, :1]),) * 2)
    return g, _from_products(*(ops.sum(total, (0, 1)) for total in sums))


_scan = _by_doubling

if _BACKEND == "jax":
    import jax

    def _is_on_a_cpu() -> bool:
        return jax.default_backend() == "cpu"

    def _read(x: Tensor, t: Tensor) -> Tensor:
        return jax.lax.dynamic_slice_in_dim(x, t, 1, 1)

    def _write(x: Tensor, t: Tensor, step: Tensor) -> Tensor:
        return jax.lax.dynamic_update_slice_in_dim(x, step, t, 1)

    def _forward(x: Tensor, eigenvalues: Tensor) -> tuple[Tensor, Any]:
        h = _under_xla(x, eigenvalues, False)
        return h, (h, eigenvalues)

    _in_jax = jax.custom_vjp(lambda x, eigenvalues: _under_xla(x, eigenvalues, False))
    _in_jax.defvjp(_forward, lambda saved, upstream: _gradients_under_xla(upstream, *saved))
    _scan = jax.jit(_in_jax)

elif _BACKEND == "tensorflow":
    import tensorflow as tf

    def _is_on_a_cpu() -> bool:
        return all(device.device_type == "CPU" for device in tf.config.list_logical_devices())

    def _read(x: Tensor, t: Tensor) -> Tensor:
        return tf.slice(x, [0, t, 0], [ops.shape(x)[0], 1, x.shape[2]])

    def _write(x: Tensor, t: Tensor, step: Tensor) -> Tensor:
        return ops.slice_update(x, [0, t, 0], step)

    _compiled_scan, _compiled_gradients = (
        tf.function(f, jit_compile=True, autograph=False)
        for f in (_under_xla, _gradients_under_xla)
    )

    def _in_blocks(x: Tensor, eigenvalues: Tensor, reverse: bool) -> Tensor:
        batch, steps, width = ops.shape(x)
        size = tf.cast(tf.sqrt(tf.cast(steps, "float32")), "int32") + 1
        blocks, multiply = (steps + size - 1) // size, times(eigenvalues)
        padded = tf.pad(x, [(0, 0), (0, blocks * size - steps), (0, 0)])
        rows = tf.transpose(tf.reshape(padded, (batch, blocks, size, width)), (2, 1, 0, 3))
        zeros, one = tf.zeros_like(rows[0]), tf.tile(tf.constant([1, 0], x.dtype), [width // 2])

        def advance(states: list[Tensor], row: Any) -> list[Tensor]:
            return [multiply(states[0]) + row[0], *map(multiply, states[1:])]

        (added, power), _ = loop(advance, [zeros, one], [rows], reverse=reverse, keep=False)
        across = times(power)
        _, ends = loop(lambda h, a: [across(h[0]) + a[0]], [zeros[0]], [added], reverse=reverse)
        starts = tf.concat([ends[1:], zeros[:1]] if reverse else [zeros[:1], ends[:-1]], 0)
        _, h = loop(advance, [starts], [rows], reverse=reverse)
        h = tf.reshape(tf.transpose(h, (2, 1, 0, 3)), (batch, blocks * size, width))
        return with_known_shape(h[:, :steps], x.shape)

    @tf.custom_gradient
    def _in_tensorflow(x: Tensor, eigenvalues: Tensor) -> tuple[Tensor, Any]:
        # XLA would compile anew for each length, and what it compiles does not export.
        is_fixed = x.shape[1:].is_fully_defined() and not tf.executing_eagerly()
        by_xla = is_fixed and not real_only_format()
        if by_xla:  # or a tape would look for a gradient of the loop itself
            h = _compiled_scan(tf.stop_gradient(x), tf.stop_gradient(eigenvalues), False)
        else:
            h = _in_blocks(x, eigenvalues, False)

        def backward(upstream: Tensor) -> tuple[Tensor, Tensor]:
            upstream = with_known_shape(tf.convert_to_tensor(upstream), x.shape)
            if by_xla:
                return _compiled_gradients(upstream, h, eigenvalues)
            g = _in_blocks(upstream, _conjugate(eigenvalues), True)
            return g, _of_the_eigenvalues(g, h)

        return h, backward

    _scan = _in_tensorflow

elif _BACKEND == "torch":
    import torch

    def _as_complex(x: Tensor) -> Tensor:
        # A complex view must start at an even offset, and a slice may not.
        x = x.clone() if x.storage_offset() % 2 else x
        return torch.view_as_complex(x.contiguous().view(-1, 2)).view(*x.shape[:-1], -1)

    class _InBlocks(torch.autograd.Function):
        @staticmethod
        def forward(x: Tensor, eigenvalues: Tensor, reverse: bool) -> Tensor:
            result = torch.empty(x.shape, dtype=x.dtype, device=x.device)
            x, out, factor = map(_as_complex, (x, result, eigenvalues))
            order, size = -1 if reverse else 1, math.isqrt(x.shape[1])
            blocks, spare = divmod(x.shape[1], size)
            start, rest = (spare, 0) if reverse else (0, blocks * size)
            rows, out_rows = (
                z.narrow(1, start, blocks * size).unflatten(1, (blocks, size)).unbind(2)[::order]
                for z in (x, out)
            )
            added, power = rows[0].clone(), factor
            for row in rows[1:]:
                torch.addcmul(row, added, factor, out=added)
                power = power * factor
            h = torch.zeros_like(added)
            starts, gains = h.unbind(1)[::order], added.unbind(1)[::order]
            for before, gain, after in zip(starts, gains, starts[1:], strict=False):
                torch.addcmul(gain, before, power, out=after)
            for row, out_row in zip(rows, out_rows, strict=True):
                h = torch.addcmul(row, h, factor, out=out_row)
            for t in range(rest, rest + spare)[::order]:
                torch.addcmul(x[:, t], out[:, t - order], factor, out=out[:, t])
            return result

        @staticmethod
        def setup_context(context: Any, inputs: Any, h: Tensor) -> None:
            context.save_for_backward(inputs[1], h)
            context.reverse = inputs[2]

        @staticmethod
        def backward(context: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None]:
            eigenvalues, h = context.saved_tensors
            g = _InBlocks.apply(upstream, _conjugate(eigenvalues), not context.reverse)
            now, before = _as_complex(g), _as_complex(h)
            early, late = slice(None, -1), slice(1, None)
            cuts = (early, late) if context.reverse else (late, early)
            # In pieces, whose products stay in the cache.
            size = 2 * math.isqrt(h.shape[1])
            pieces = (z[:, cut].split(size, 1) for z, cut in zip((now, before), cuts, strict=True))
            total = sum((a * b.conj()).sum((0, 1)) for a, b in zip(*pieces, strict=True))
            return g, torch.view_as_real(total).flatten(), None

        @staticmethod
        def vmap(info: Any, axes: Any, x: Tensor, eigenvalues: Tensor, reverse: bool) -> Any:
            """Take the mapped axis for more features."""
            operands = [
                (a.expand(info.batch_size, *a.shape) if axis is None else a.movedim(axis, 0))
                for a, axis in zip((x, eigenvalues), axes, strict=False)
            ]
            h = _InBlocks.apply(*(a.movedim(0, -2).flatten(-2) for a in operands), reverse)
            return h.unflatten(-1, (info.batch_size, -1)), 2

    def _in_torch(x: Tensor, eigenvalues: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or torch.jit.is_tracing() or not x.numel():
            return _by_doubling(x, eigenvalues)
        return _InBlocks.apply(x, eigenvalues, False)

    _scan = _in_torch
