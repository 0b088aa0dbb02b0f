"""Complex layers, on interleaved real features: re, im, re, im."""

from keras_cinit.interleaved import deinterleave, interleave
from keras_cinit.layers.attention import ComplexMultiHeadAttention
from keras_cinit.layers.cells import ComplexGRUCell, ComplexLSTMCell
from keras_cinit.layers.convolution import ComplexConv1D, ComplexConv2D, ComplexConv3D
from keras_cinit.layers.dense import ComplexDense
from keras_cinit.layers.dropout import ComplexDropout
from keras_cinit.layers.gated import ComplexGRU, ComplexLSTM
from keras_cinit.layers.normalization import ComplexBatchNormalization, ComplexLayerNormalization
from keras_cinit.layers.pointwise import ComplexActivation, ModReLU, Modulus, ToInterleaved
from keras_cinit.layers.pooling import ComplexMaxPooling1D, ComplexMaxPooling2D, ComplexMaxPooling3D
from keras_cinit.layers.short_time import STFT, InverseSTFT
from keras_cinit.layers.spectral import SpectralConv1D, SpectralConv2D, SpectralConv3D
from keras_cinit.layers.state_spaces import LRU, S5
from keras_cinit.layers.transposed import (
    ComplexConv1DTranspose,
    ComplexConv2DTranspose,
    ComplexConv3DTranspose,
)

__all__ = [
    "LRU",
    "S5",
    "STFT",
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
    "ComplexGRU",
    "ComplexGRUCell",
    "ComplexLSTM",
    "ComplexLSTMCell",
    "ComplexLayerNormalization",
    "ComplexMaxPooling1D",
    "ComplexMaxPooling2D",
    "ComplexMaxPooling3D",
    "ComplexMultiHeadAttention",
    "InverseSTFT",
    "ModReLU",
    "Modulus",
    "SpectralConv1D",
    "SpectralConv2D",
    "SpectralConv3D",
    "ToInterleaved",
    "deinterleave",
    "interleave",
]
