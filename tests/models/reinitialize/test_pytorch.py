"""Each layer's weights against those of the real `torch.nn` module."""

import keras
import numpy as np
import pytest
from helpers import array, assert_same_weights, sequential
from keras import layers
from scipy import stats

import keras_cinit as kc
from keras_cinit import layers as ours


def flat(*tensors):
    arrays = [tensor.detach().numpy().ravel() for tensor in tensors]
    return np.concatenate([a.view(a.real.dtype) for a in arrays])


def plain(module):
    return [flat(module.weight), flat(module.bias)]


def cell(module):
    bias = flat(module.bias_ih_l0 + module.bias_hh_l0)
    return [flat(module.weight_ih_l0), flat(module.weight_hh_l0), bias]


def gru(module):
    return [*cell(module)[:2], flat(module.bias_ih_l0, module.bias_hh_l0)]


def attention(module):
    separate = module.q_proj_weight, module.k_proj_weight, module.v_proj_weight
    matrices = separate if module.in_proj_weight is None else module.in_proj_weight.chunk(3)
    weights = [x for pair in zip(matrices, module.in_proj_bias.chunk(3), strict=True) for x in pair]
    return [*map(flat, weights), *plain(module.out_proj)]


class Attend(keras.Layer):
    def __init__(self, memory):
        super().__init__()
        self.memory, self.attention = memory, layers.MultiHeadAttention(4, 16)

    def call(self, x):
        return self.attention(x, x[..., : self.memory])


# layer, input shape, the weights of its counterpart
CASES = {
    "Linear": (lambda: layers.Dense(300), (70,), lambda nn, _: plain(nn.Linear(70, 300))),
    "Conv": (
        lambda: layers.Conv2D(300, 3, groups=2),
        (4, 4, 8),
        lambda nn, _: plain(nn.Conv2d(8, 300, 3, groups=2)),
    ),
    "depthwise": (
        lambda: layers.DepthwiseConv1D(5, depth_multiplier=3),
        (6, 100),
        lambda nn, _: plain(nn.Conv1d(100, 300, 5, groups=100)),
    ),
    "separable": (
        lambda: layers.SeparableConv1D(300, 5),
        (6, 100),
        lambda nn, _: [
            flat(nn.Conv1d(100, 100, 5, groups=100).weight),
            *plain(nn.Conv1d(100, 300, 1)),
        ],
    ),
    "ConvTranspose": (
        lambda: layers.Conv1DTranspose(300, 4, 2),
        (4, 8),
        lambda nn, _: plain(nn.ConvTranspose1d(8, 300, 4, 2)),
    ),
    "Embedding": (
        lambda: layers.Embedding(99, 30),
        (2,),
        lambda nn, _: [flat(nn.Embedding(99, 30).weight)],
    ),
    "RNN": (lambda: layers.SimpleRNN(400), (2, 9), lambda nn, _: cell(nn.RNN(9, 400))),
    "LSTM": (lambda: layers.LSTM(150), (2, 9), lambda nn, _: cell(nn.LSTM(9, 150))),
    "GRU": (lambda: layers.GRU(150), (2, 9), lambda nn, _: gru(nn.GRU(9, 150))),
    "attention": (
        lambda: Attend(64),
        (3, 64),
        lambda nn, _: attention(nn.MultiheadAttention(64, 4)),
    ),
    "cross attention": (
        lambda: Attend(20),
        (3, 64),
        lambda nn, _: attention(nn.MultiheadAttention(64, 4, kdim=20, vdim=20)),
    ),
    "complex Linear": (
        lambda: ours.ComplexDense(200),
        (140,),
        lambda nn, dtype: plain(nn.Linear(70, 200, dtype=dtype)),
    ),
    "complex Conv": (
        lambda: ours.ComplexConv1D(200, 3, groups=2),
        (4, 16),
        lambda nn, dtype: plain(nn.Conv1d(8, 200, 3, groups=2, dtype=dtype)),
    ),
    "complex ConvTranspose": (
        lambda: ours.ComplexConv1DTranspose(200, 4, 2),
        (4, 16),
        lambda nn, dtype: plain(nn.ConvTranspose1d(8, 200, 4, 2, dtype=dtype)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_against_torch_nn(name):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    make, shape, counterpart = CASES[name]
    model = sequential(shape, make())
    assert not kc.reinitialize(model, scheme="pytorch").skipped
    for weight, theirs in zip(model.weights, counterpart(torch.nn, torch.complex64), strict=True):
        mine = array(weight).ravel()
        assert mine.size == theirs.size
        assert mine.std() == pytest.approx(theirs.std(), rel=5 / np.sqrt(mine.size))
        assert stats.ks_2samp(mine, theirs, method="asymp").pvalue > 1e-4, weight.path


def test_a_bias_sees_the_fan_in():
    model = sequential((2500,), layers.Dense(10), frozen := layers.Dense(3, trainable=False))
    before = frozen.get_weights()
    kc.reinitialize(model, scheme="pytorch", seed=0)
    assert 0.01 < abs(model.get_weights()[1]).max() <= 0.02
    assert_same_weights(frozen, before)
    first = model.get_weights()
    kc.reinitialize(model, scheme="pytorch", seed=0)
    assert_same_weights(model, first)


def test_a_layer_with_no_counterpart_is_named():
    changes = kc.reinitialize(sequential((2, 4, 3), layers.ConvLSTM1D(2, 3)), scheme="pytorch")
    assert not changes.changed
    assert all("no torch.nn module" in reason for reason in changes.skipped.values())
