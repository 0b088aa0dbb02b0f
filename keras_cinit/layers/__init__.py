"""Complex layers, on interleaved real features: re, im, re, im."""

from keras_cinit.interleaved import deinterleave, interleave
from keras_cinit.layers import spectral_normalization as spectral_normalization
from keras_cinit.layers.convolution import ComplexConv1D, ComplexConv2D, ComplexConv3D
from keras_cinit.layers.dense import ComplexDense
from keras_cinit.layers.dropout import ComplexDropout
from keras_cinit.layers.normalization import ComplexBatchNormalization, ComplexLayerNormalization
from keras_cinit.layers.pointwise import ComplexActivation, ModReLU, Modulus, ToInterleaved
from keras_cinit.layers.pooling import ComplexMaxPooling1D, ComplexMaxPooling2D, ComplexMaxPooling3D
from keras_cinit.layers.transposed import (
    ComplexConv1DTranspose,
    ComplexConv2DTranspose,
    ComplexConv3DTranspose,
)

__all__ = [
    "ComplexActivation",
    "ComplexBatchNormalization",
    "ComplexConv1D",
    "ComplexConv1DTranspose",
    "ComplexConv2D",
    "ComplexConv2DTranspose",
    "ComplexConv3D",
    "ComplexConv3DTranspose",
    "ComplexDense",
    "ComplexDropout",
    "ComplexLayerNormalization",
    "ComplexMaxPooling1D",
    "ComplexMaxPooling2D",
    "ComplexMaxPooling3D",
    "ModReLU",
    "Modulus",
    "ToInterleaved",
    "deinterleave",
    "interleave",
]
