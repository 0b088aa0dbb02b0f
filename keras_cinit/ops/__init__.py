"""Complex arithmetic on interleaved tensors, for use in models, layers and losses.

Each function takes arrays, backend tensors or the symbolic tensors of a Functional model,
and has gradients. A complex tensor is real, and interleaved along ``axis``: re, im, re, im.
Use ``+`` and ``-`` for sums and differences, and ``*`` for a real factor that is the same for
all features. For one that is not, use ``multiply(x, complex(factor, 0))``.
"""

from keras_cinit.ops.arithmetic import abs, angle, complex, conj, imag, multiply, polar, real
from keras_cinit.ops.fourier import fftn, fftshift, ifftn, ifftshift, irfftn, rfftn
from keras_cinit.ops.operation import ComplexOperation as ComplexOperation
from keras_cinit.ops.products import einsum
from keras_cinit.ops.scan import recurrence

__all__ = [
    "abs",
    "angle",
    "complex",
    "conj",
    "einsum",
    "fftn",
    "fftshift",
    "ifftn",
    "ifftshift",
    "imag",
    "irfftn",
    "multiply",
    "polar",
    "real",
    "recurrence",
    "rfftn",
]
