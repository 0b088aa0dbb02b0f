"""What every layer that takes interleaved features checks."""

from typing import Any

import keras

from keras_cinit.backend import Tensor
from keras_cinit.interleaved import complex_features


def is_complex(x: Tensor) -> bool:
    return "complex" in str(getattr(x, "dtype", ""))


def resized(shape: Any, axis: int, size: int | None) -> tuple[int | None, ...]:
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)


class InterleavedLayer(keras.Layer):
    """A layer whose input is interleaved along ``axis``."""

    axis = -1

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        # Before `build`, which could blame the shape, and before Keras casts.
        self._refuse_complex(args[0] if args else kwargs.get("inputs"))
        return super().__call__(*args, **kwargs)

    def _refuse_complex(self, inputs: Tensor) -> None:
        if is_complex(inputs):
            raise TypeError(
                f"{type(self).__name__} takes complex features as interleaved real "
                "ones. Convert the data with `interleave(z)`, or start the model with "
                f"a `ToInterleaved` layer. Received: dtype={inputs.dtype}"
            )

    def _as_float(self, inputs: Tensor) -> Tensor:
        """Keras casts floats alone, but I/Q samples often come as integers."""
        if "float" in str(inputs.dtype):
            return inputs
        self._refuse_complex(inputs)  # wrappers such as TimeDistributed skip `__call__`
        return keras.ops.cast(inputs, self.compute_dtype)

    def _features(self, input_shape: Any) -> int:
        return complex_features(input_shape, self.axis, type(self).__name__)

    def _along_axis(self, vector: keras.Variable, rank: int) -> Tensor:
        """Return one value for each feature, ready to broadcast."""
        trailing = rank - 1 - self.axis % rank
        if trailing:
            return keras.ops.reshape(vector, (-1,) + (1,) * trailing)
        return vector.value
