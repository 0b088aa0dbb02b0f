"""Your own complex layer, with paired or with stacked weights, in a subclassed model.

Pass the initializer to `add_weight`: Keras traces `build` here, and drops any `assign`.
`layer_spec` is optional. It shows the kernel to `audit`, `reinitialize` and `calibrate`.
"""

import keras
import matplotlib.pyplot as plt
import numpy as np
from keras import ops

from keras_cinit import ComplexRayleigh, KernelSpec, LayerSpec


def multiply(x, real, imag):
    """x is a pair of real tensors, and so is the result."""
    return x[0] @ real - x[1] @ imag, x[0] @ imag + x[1] @ real


class Paired(keras.Layer):
    def __init__(self, units):
        super().__init__()
        self.units = units

    def build(self, input_shape):
        shape = (input_shape[0][-1], self.units)
        real, imag = ComplexRayleigh("he").parts()
        self.real = self.add_weight(shape=shape, initializer=real)
        self.imag = self.add_weight(shape=shape, initializer=imag)

    def call(self, x):
        return multiply(x, self.real, self.imag)

    def layer_spec(self):
        return LayerSpec("linear", [KernelSpec((self.real, self.imag))])


class Stacked(keras.Layer):
    def __init__(self, units):
        super().__init__()
        self.units = units

    def build(self, input_shape):
        shape = (2, input_shape[0][-1], self.units)
        initializer = ComplexRayleigh("he", storage="stacked")
        self.kernel = self.add_weight(shape=shape, initializer=initializer)

    def call(self, x):
        return multiply(x, self.kernel[0], self.kernel[1])

    def layer_spec(self):
        return LayerSpec("linear", [KernelSpec(self.kernel, storage="stacked")])


class Network(keras.Model):
    def __init__(self):
        super().__init__()
        self.paired, self.stacked = Paired(200), Stacked(100)

    def call(self, x):
        return self.stacked([ops.relu(part) for part in self.paired(x)])


def main():
    keras.utils.set_random_seed(0)
    x = list(np.random.default_rng(0).normal(0, 0.5**0.5, (2, 500, 100)).astype("float32"))
    model = Network()
    y = [ops.convert_to_numpy(part) for part in model(x)]

    figure, axes = plt.subplots(1, 2, figsize=(9, 4.5), layout="constrained")
    # He doubles the power of the input, CReLU halves it, and He doubles it again.
    results = {"output power": (2, np.mean(y[0] ** 2 + y[1] ** 2))}
    kernels = {"paired": model.paired.get_weights(), "stacked": model.stacked.get_weights()[0]}
    for ax, (name, (real, imag)) in zip(axes, kernels.items(), strict=True):
        results[f"{name} E|w|²"] = 2 / len(real), np.mean(real**2 + imag**2)
        results[f"{name} correlation"] = 0, np.corrcoef(real.ravel(), imag.ravel())[0, 1]
        ax.scatter(real.flat[:2000], imag.flat[:2000], s=3)
        ax.set(title=f"{name}, fan-in {len(real)}", xlabel="real", ylabel="imaginary")
        ax.set(xlim=(-0.4, 0.4), ylim=(-0.4, 0.4), aspect=1)
    print(f"{'':22}{'expected':>10}{'measured':>10}")
    for name, (expected, measured) in results.items():
        print(f"{name:22}{expected:10.4f}{measured:10.4f}")
    figure.savefig("own_layer.png")
    print("Wrote own_layer.png")
    return results


if __name__ == "__main__":
    main()
