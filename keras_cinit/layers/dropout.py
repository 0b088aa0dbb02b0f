"""Complex dropout."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_cinit import checks
from keras_cinit.backend import Tensor
from keras_cinit.backend.kernels import for_both_parts
from keras_cinit.backend.noise import Noise
from keras_cinit.layers.base import LAST, InterleavedLayer, number_within, resized
from keras_cinit.specs import dropout_gain


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexDropout(InterleavedLayer):
    """In training, sets whole complex values to zero at random, so that no phase changes.

    The values that stay are divided by ``1 - rate``, which keeps the mean. In inference the
    layer does nothing. The input is real and interleaved along ``axis``, and the output has
    the same shape.

    Args:
        rate: The probability that a value is dropped: at least 0, and less than 1.
        noise_shape: The mask's shape, which is broadcast to the input's. An entry of 1 shares
            the mask along that axis, and ``None`` stands for the input's size. For example,
            ``(None, 1, 1, None)`` drops whole channels of images.
        seed: An integer that makes the masks repeatable.
        axis: The interleaved axis: 1 for channels first.
        **kwargs: What every Keras layer takes, such as ``name`` and ``dtype``.

    >>> y = ComplexDropout(0.5, seed=0)(np.tile([1.0, 2.0], (100, 1)), training=True)
    >>> np.unique(keras.ops.convert_to_numpy(y), axis=0).tolist()
    [[0.0, 0.0], [2.0, 4.0]]
    """

    role = "passthrough"
    _arguments = ("rate", "noise_shape", "seed", "axis")

    def __init__(
        self,
        rate: float,
        noise_shape: Sequence[int | None] | None = None,
        seed: int | None = None,
        axis: int = LAST,
        **kwargs: Any,
    ) -> None:
        super().__init__(axis, **kwargs)
        self.rate = number_within("rate", rate, 0, 1)
        self.noise_shape = None
        if noise_shape is not None:
            self.noise_shape = tuple(
                size if size is None else checks.positive_integer("noise_shape", size)
                for size in noise_shape
            )
        self.seed = seed
        self.seed_generator = keras.random.SeedGenerator(seed)
        self._noise = Noise(self.seed_generator, is_seeded=seed is not None)
        self.supports_masking = True

    def build(self, input_shape: Any) -> None:
        self._shared_axes(input_shape)

    def _shared_axes(self, shape: Any) -> list[bool]:
        """Return for each axis whether one draw serves all of it."""
        complex_shape = resized(shape, self.axis, self._features(shape))
        if self.noise_shape is None:
            return [False] * len(shape)
        sizes = (1,) * (len(shape) - len(self.noise_shape)) + self.noise_shape
        if len(sizes) > len(shape) or any(
            known is not None and size not in (None, 1, known, known_complex)
            for size, known, known_complex in zip(sizes, shape, complex_shape, strict=True)
            if isinstance(known, int)
        ):
            raise ValueError(
                "Each entry of `noise_shape` must be None, 1 or the input's size. Received: "
                f"noise_shape={self.noise_shape}, shape={tuple(shape)}"
            )
        return [size == 1 for size in sizes]

    def _power_gain(self) -> float:
        return dropout_gain(self.rate)

    def rematerialized_call(self, call: Any, *args: Any, **kwargs: Any) -> Any:
        """Leave ``RematScope`` out on TensorFlow, which would draw another mask to recompute."""
        if keras.config.backend() == "tensorflow":
            return call
        return super().rematerialized_call(call, *args, **kwargs)

    def call(self, inputs: Tensor, training: bool | None = False) -> Tensor:
        inputs = self._as_float(inputs)
        if not training or self.rate == 0:
            return inputs
        sizes = resized(ops.shape(inputs), self.axis, self._features(inputs.shape))
        shared = self._shared_axes(inputs.shape)
        shape = [1 if is_shared else size for is_shared, size in zip(shared, sizes, strict=True)]
        # In float32, because half precision is too coarse to hit the rate.
        noise = self._noise.uniform(shape, inputs)
        factor = ops.cast(noise >= self.rate, "float32") * (1 / (1 - self.rate))
        if not shared[self.axis]:
            pairs = ops.moveaxis(for_both_parts(factor), -1, self.axis % len(shape) + 1)
            factor = ops.reshape(pairs, resized(shape, self.axis, inputs.shape[self.axis]))
        return inputs * ops.cast(factor, inputs.dtype)
