"""Complex layers, on interleaved real features: re, im, re, im."""

from keras_cinit.interleaved import deinterleave, interleave
from keras_cinit.layers.convolution import ComplexConv1D, ComplexConv2D, ComplexConv3D
from keras_cinit.layers.dense import ComplexDense
from keras_cinit.layers.pointwise import ModReLU, Modulus, ToInterleaved

__all__ = [
    "ComplexConv1D",
    "ComplexConv2D",
    "ComplexConv3D",
    "ComplexDense",
    "ModReLU",
    "Modulus",
    "ToInterleaved",
    "deinterleave",
    "interleave",
]
