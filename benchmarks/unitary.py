"""Unitary kernels against the faster of JAX's and PyTorch's, where they are installed."""

import importlib.util
import math
from functools import partial

import keras
import peers
from measuring import compare, label

import keras_cinit as kc

# BLAS and OpenMP threads spin after a call, and would take a core from the next one.
SETTLED = {"pause": 0.15}


def by_qr(rows, columns):
    found = {}
    if importlib.util.find_spec("jax"):
        import jax

        orthogonal = peers.from_jax("orthogonal", (rows, columns), "complex64")
        found["jax orthogonal"] = lambda: jax.block_until_ready(orthogonal())
    if importlib.util.find_spec("torch"):
        import torch

        def qr():
            q, r = torch.linalg.qr(torch.randn(rows, columns, dtype=torch.complex64))
            return q * r.diagonal().sgn()

        found["torch QR"] = qr
    return found


def two_real_kernels(shape):
    orthogonal = keras.initializers.Orthogonal()
    return {"2 × Keras Orthogonal": lambda: [orthogonal(shape) for _ in range(2)]}


ours = kc.ComplexUnitary()
for shape in [(12, 7), (90, 90)]:
    compare(f"{label(shape)} pair()", partial(ours.pair, shape), two_real_kernels(shape), 1)
for shape in [(500, 500), (1111, 1111), (3, 3, 256, 256), (3001, 701)]:
    if others := by_qr(math.prod(shape[:-1]), shape[-1]):
        compare(
            f"{label(shape)} complex64", partial(ours, shape, "complex64"), others, 1.5, **SETTLED
        )
if others := by_qr(1111, 1111):
    compare(
        "1111×1111 parts()",
        lambda: [half((1111, 1111)) for half in ours.parts()],
        others,
        1.5,
        **SETTLED,
    )
    delta = partial(kc.ComplexDeltaUnitary().stacked, (3, 1111, 1111))
    compare("3×1111×1111 delta, against its tap alone", delta, others, 1, **SETTLED)

if importlib.util.find_spec("torch"):
    import torch

    def batched_qr(shape):
        q, r = torch.linalg.qr(torch.randn(shape, dtype=torch.complex64))
        return q * r.diagonal(dim1=1, dim2=2).sgn()[:, None]

    per_slice = kc.ComplexUnitary(input_axes=[1], output_axes=[2])
    for shape in [(256, 32, 32), (64, 64, 64)]:
        others = {"torch QR": partial(batched_qr, shape)}
        call = partial(per_slice, shape, "complex64")
        compare(f"{label(shape)}, a matrix for each slice", call, others, 1, **SETTLED)
