"""The short-time Fourier transform and its inverse."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_cinit import checks
from keras_cinit.backend import Tensor, arrays, fourier, on_device
from keras_cinit.backend.kernels import pad
from keras_cinit.backend.signals import constant
from keras_cinit.layers.base import ComplexLayer
from keras_cinit.layers.sequences import refuse_complex, wide_dtype

#: A name, or one weight for each sample of a frame.
type Window = str | Sequence[float] | np.ndarray

_WINDOWS: dict[str, Callable[[int], np.ndarray]] = {
    "hann": np.hanning,
    "sqrt_hann": lambda size: np.sqrt(np.hanning(size)),
    "hamming": np.hamming,
    "blackman": np.blackman,
    "boxcar": np.ones,
}
# The inverse divides by the sum of the squared windows over a sample. Below this share of the
# greatest sum, float32 would keep fewer than four digits of that sample.
_LEAST_COVER = 1e-6

_ARGUMENTS = """\
    Args:
        frame_length: The number of samples in a frame. It gives ``frame_length // 2 + 1`` bins.
        frame_step: The number of samples from one frame to the next.
        window: ``"hann"``, ``"sqrt_hann"``, ``"hamming"`` or ``"blackman"``, all periodic;
            ``"boxcar"`` for none; or ``frame_length`` numbers.
        **kwargs: What every Keras layer takes, such as ``name`` and ``dtype``."""


def _padded(x: Tensor, before: int, after: int) -> Tensor:
    """Add zeros along the last axis."""
    widths = [(0, 0)] * (len(x.shape) - 2) + [(before, after)]
    return ops.squeeze(pad(ops.expand_dims(x, len(x.shape)), widths), len(x.shape))


class _ShortTime(ComplexLayer):
    """Both directions cut the signal into blocks of one step, of which a frame spans a few."""

    role = "opaque"
    _arguments = ("frame_length", "frame_step", "window")

    def __init__(
        self, frame_length: int, frame_step: int, window: Window = "hann", **kwargs: Any
    ) -> None:
        super().__init__(-1, **kwargs)
        self.frame_length = checks.positive_integer("frame_length", frame_length)
        self.frame_step = checks.positive_integer("frame_step", frame_step)
        self._span = -(-self.frame_length // self.frame_step)  # in blocks
        self._bins = self.frame_length // 2 + 1
        self.autocast = False  # the transform needs more than half precision
        self.window: Any
        if isinstance(window, str):
            self.window = checks.choice("window", window, _WINDOWS)
            self._taper = _WINDOWS[self.window](self.frame_length + 1)[:-1]
            return
        self._taper = np.asarray(window, float)
        if self._taper.shape != (self.frame_length,) or not np.isfinite(self._taper).all():
            raise ValueError(
                f"`window` must be one of {list(_WINDOWS)}, or {self.frame_length} finite numbers. "
                f"Received: values of shape={self._taper.shape}"
            )
        self.window = self._taper.tolist()

    def _check_inputs(self, inputs: Tensor) -> None:
        refuse_complex(self, inputs)

    def build(self, input_shape: Any) -> None:
        self.compute_output_shape(input_shape)

    def _as_wide(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Check the inputs, and return them and the window in float32 or wider."""
        refuse_complex(self, inputs)
        self.compute_output_shape(inputs.shape)
        x = ops.cast(on_device(inputs), wide_dtype(self))
        return x, constant(self._taper, x, wide_dtype(self))

    def _by_block(self, frames: Tensor) -> list[Tensor]:
        """Cut the last axis of (batch, frames, samples) into whole blocks."""
        if missing := self._span * self.frame_step - self.frame_length:
            frames = _padded(frames, 0, missing)
        return ops.split(frames, self._span, 2) if self._span > 1 else [frames]


@keras.saving.register_keras_serializable("keras_cinit")
class STFT(_ShortTime):
    __doc__ = f"""The short-time Fourier transform of real signals, of any length.

    It maps ``(batch, samples)`` to ``(batch, frames, bins, 2)``: an image with one complex
    channel. The values are those of ``torch.stft`` with ``center=True`` and
    ``pad_mode="constant"``, so frame m is centred on sample ``m * frame_step``, and nothing is
    scaled.

{_ARGUMENTS}

    >>> STFT(256, 64)(keras.Input((8000,))).shape
    (None, 126, 129, 2)
    """

    def _frame_count(self, samples: Any) -> Any:
        return (samples - self.frame_length % 2) // self.frame_step + 1

    def call(self, inputs: Tensor) -> Tensor:
        x, window = self._as_wide(inputs)
        (batch, samples), step, half = ops.shape(x), self.frame_step, self.frame_length // 2
        count = self._frame_count(samples)
        x = _padded(x, half, self._span * step)[:, : (count + self._span - 1) * step]
        blocks = arrays().reshape(x, (batch, count + self._span - 1, step))
        frames = ops.concatenate([blocks[:, n : n + count] for n in range(self._span)], 2)
        spectra = fourier.real_transform(
            frames[:, :, : self.frame_length] * window, [2], "backward"
        )
        return ops.cast(
            arrays().reshape(spectra, (batch, count, self._bins, 2)), self.compute_dtype
        )

    def compute_output_shape(self, input_shape: Any) -> Any:
        if len(input_shape) != 2:
            raise ValueError(
                "STFT takes real signals of shape (batch, samples). Put several channels into the "
                f"batch. Received: shape={tuple(input_shape)}"
            )
        batch, samples = input_shape
        return batch, None if samples is None else self._frame_count(samples), self._bins, 2


@keras.saving.register_keras_serializable("keras_cinit")
class InverseSTFT(_ShortTime):
    __doc__ = f"""Undoes ``STFT`` with the same arguments, as ``torch.istft`` does.

    It maps ``(batch, frames, bins, 2)`` to ``(batch, samples)``. By default the result ends at the
    centre of the last frame. In the call, ``length=`` cuts it or pads it with zeros. That is a
    number of samples, or a signal of shape ``(batch, samples)`` whose length may be unknown.

{_ARGUMENTS}

    >>> sound = keras.Input((1000,))
    >>> InverseSTFT(256, 64)(STFT(256, 64)(sound), length=1000).shape
    (None, 1000)
    """

    def __init__(
        self, frame_length: int, frame_step: int, window: Window = "hann", **kwargs: Any
    ) -> None:
        super().__init__(frame_length, frame_step, window, **kwargs)
        places = np.arange(self.frame_length) % self.frame_step
        cover = np.bincount(places, self._taper**2, self.frame_step)
        if not cover.min() > _LEAST_COVER * cover.max():
            raise ValueError(
                "This window and step cannot be inverted: some samples get next to no weight in "
                "any frame. Use a smaller `frame_step`, such as a quarter of `frame_length`. "
                f"Received: frame_length={frame_length}, frame_step={frame_step}, "
                f"window={window if isinstance(window, str) else 'an array'}"
            )
        self._least_cover = 1e-12 * float(cover.max())

    def _overlapped(self, frames: Tensor) -> Tensor:
        """Add up (batch, frames, samples), each frame one step after the last."""
        blocks = enumerate(self._by_block(frames))
        first, *others = (pad(block, [(n, self._span - 1 - n)]) for n, block in blocks)
        batch, count, step = ops.shape(first)
        return arrays().reshape(sum(others, first), (batch, count * step))

    def _samples(self, frames: Any, length: Any, shape_of: Any) -> Any:
        """Return the length of the result, given the way to read a tensor's shape."""
        if length is None:
            return (
                None if frames is None else (frames - 1) * self.frame_step + self.frame_length % 2
            )
        if len(getattr(length, "shape", ())) == 2:
            return shape_of(length)[1]
        if isinstance(length, int | float | str | np.generic):
            return checks.positive_integer("length", length)
        return None if isinstance(length, keras.KerasTensor) else length

    def call(self, inputs: Tensor, length: int | Tensor = None) -> Tensor:
        spectra, window = self._as_wide(inputs)
        frames = fourier.inverse_real_transform(spectra, [self.frame_length], [2], "backward")
        squares = ops.ones_like(frames[:1]) * (window * window)
        cover = self._overlapped(squares)
        # Where no window reaches, the sum is zero too.
        y = self._overlapped(frames * window) / ops.maximum(cover, self._least_cover)
        samples, half = (
            self._samples(ops.shape(spectra)[1], length, ops.shape),
            self.frame_length // 2,
        )
        if length is not None:
            y = ops.concatenate([y, ops.zeros((ops.shape(y)[0], samples), y.dtype)], 1)
        y = arrays().reshape(y[:, half : half + samples], (ops.shape(y)[0], samples))
        return ops.cast(y, self.compute_dtype)

    def compute_output_shape(self, input_shape: Any) -> Any:
        if len(input_shape) != 4 or tuple(input_shape[2:]) != (self._bins, 2):
            raise ValueError(
                f"With frame_length={self.frame_length}, InverseSTFT takes interleaved spectra of "
                f"shape (batch, frames, {self._bins}, 2). Received: shape={tuple(input_shape)}"
            )
        return input_shape[0], self._samples(input_shape[1], None, None)

    def compute_output_spec(self, inputs: Tensor, length: int | Tensor = None) -> Any:
        batch, _ = self.compute_output_shape(inputs.shape)
        samples = self._samples(inputs.shape[1], length, lambda x: x.shape)
        return keras.KerasTensor((batch, samples), self.compute_dtype)
