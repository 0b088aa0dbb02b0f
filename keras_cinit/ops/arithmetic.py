"""Operations on each complex value alone."""

from keras import ops

from keras_cinit import interleaved
from keras_cinit.axes import LAST
from keras_cinit.backend import Tensor
from keras_cinit.interleaved import checked_axis, join_parts, split_parts
from keras_cinit.ops.operation import apply, as_array, defines


def real(x: Tensor, axis: int = LAST) -> Tensor:
    """Return the real parts.

    Args:
        x: A tensor that is interleaved along ``axis``.
        axis: The interleaved axis, which the result has at half the size.

    >>> keras.ops.convert_to_numpy(real([1.0, 2.0, 3.0, 4.0])).tolist()
    [1.0, 3.0]
    """
    return apply("real", [x], axis=axis)


def imag(x: Tensor, axis: int = LAST) -> Tensor:
    """Return the imaginary parts.

    Args:
        x: A tensor that is interleaved along ``axis``.
        axis: The interleaved axis, which the result has at half the size.

    >>> keras.ops.convert_to_numpy(imag([1.0, 2.0, 3.0, 4.0])).tolist()
    [2.0, 4.0]
    """
    return apply("imag", [x], axis=axis)


def complex(real: Tensor, imag: Tensor, axis: int = LAST) -> Tensor:
    """Return ``real + i · imag`` as an interleaved tensor.

    Args:
        real: The real parts.
        imag: The imaginary parts. The two broadcast, so either may be a number such as 0.
        axis: The axis to interleave, which the result has at twice the size.

    >>> keras.ops.convert_to_numpy(complex([1.0, 3.0], [2.0, 4.0])).tolist()
    [1.0, 2.0, 3.0, 4.0]
    """
    return apply("complex", [real, imag], axis=axis)


def polar(modulus: Tensor, phase: Tensor, axis: int = LAST) -> Tensor:
    """Return ``modulus · exp(i · phase)`` as an interleaved tensor. It undoes `abs` and `angle`.

    Args:
        modulus: Real factors.
        phase: Angles in radians. The two broadcast, so either may be a number such as 1.
        axis: The axis to interleave, which the result has at twice the size.

    >>> keras.ops.convert_to_numpy(polar([2.0], [np.pi / 6])).round(1).astype(str).tolist()
    ['1.7', '1.0']
    """
    return apply("polar", [modulus, phase], axis=axis)


def conj(x: Tensor, axis: int = LAST) -> Tensor:
    """Return the complex conjugate, in a tensor of the same shape.

    Args:
        x: A tensor that is interleaved along ``axis``.
        axis: The interleaved axis.

    >>> keras.ops.convert_to_numpy(conj([1.0, 2.0])).tolist()
    [1.0, -2.0]
    """
    return apply("conj", [x], axis=axis)


def multiply(x: Tensor, y: Tensor, axis: int = LAST) -> Tensor:
    """Return the elementwise complex product: (a + ib)(c + id) = ac - bd + i(ad + bc).

    Args:
        x: A tensor that is interleaved along ``axis``.
        y: Another. The two broadcast as complex arrays do, so a size of 2 along ``axis``
            is one factor for all features.
        axis: The interleaved axis. If the ranks differ, count it from the end.

    >>> keras.ops.convert_to_numpy(multiply([1.0, 2.0, 3.0, 4.0], [0.0, 1.0])).tolist()
    [-2.0, 1.0, -4.0, 3.0]
    """
    ranks = {len(as_array(t).shape) for t in (x, y)}
    if len(ranks) > 1 and checked_axis(axis) >= 0:
        raise ValueError(
            "Tensors of different ranks broadcast from their last axes, so `axis` must count "
            f"from the end. Received: axis={axis}, ranks={sorted(ranks)}"
        )
    return apply("multiply", [x, y], axis=axis)


def abs(x: Tensor, axis: int = LAST) -> Tensor:
    """Return the modulus, √(re² + im²). It does not overflow, and its gradient at 0 is 0.

    Args:
        x: A tensor that is interleaved along ``axis``.
        axis: The interleaved axis, which the result has at half the size.

    >>> keras.ops.convert_to_numpy(abs([3.0, 4.0])).tolist()
    [5.0]
    """
    return apply("abs", [x], axis=axis)


def angle(x: Tensor, axis: int = LAST) -> Tensor:
    """Return the phase, from -π to π. At 0 it is 0, and its gradient is finite.

    Args:
        x: A tensor that is interleaved along ``axis``.
        axis: The interleaved axis, which the result has at half the size.

    >>> round(float(angle([0.0, 2.0])[0]), 4)
    1.5708
    """
    return apply("angle", [x], axis=axis)


@defines("real")
def _real(x: Tensor, axis: int) -> Tensor:
    return split_parts(x, axis)[0]


@defines("imag")
def _imag(x: Tensor, axis: int) -> Tensor:
    return split_parts(x, axis)[1]


@defines("abs", role="activation")
def _abs(x: Tensor, axis: int) -> Tensor:
    return interleaved.polar(*split_parts(x, axis))[0]


@defines("complex", takes_real=True)
def _complex(real: Tensor, imag: Tensor, axis: int) -> Tensor:
    if tuple(real.shape) != tuple(imag.shape) or any(size is None for size in real.shape):
        real, imag = real + ops.zeros_like(imag), imag + ops.zeros_like(real)
    if not -len(real.shape) <= axis < len(real.shape):
        raise ValueError(f"The parts have no axis {axis}. Received: shape={tuple(real.shape)}")
    return join_parts(real, imag, axis)


@defines("polar", role="opaque", takes_real=True)
def _polar(modulus: Tensor, phase: Tensor, axis: int) -> Tensor:
    return _complex(modulus * ops.cos(phase), modulus * ops.sin(phase), axis)


@defines("conj")
def _conj(x: Tensor, axis: int) -> Tensor:
    real, imag = split_parts(x, axis)
    return join_parts(real, -imag, axis)


@defines("multiply", role="opaque")
def _multiply(x: Tensor, y: Tensor, axis: int) -> Tensor:
    (a, b), (c, d) = split_parts(x, axis), split_parts(y, axis)
    return join_parts(a * c - b * d, a * d + b * c, axis)


@defines("angle", role="opaque")
def _angle(x: Tensor, axis: int) -> Tensor:
    _, cos, sin = interleaved.polar(*split_parts(x, axis))
    # Only where z vanishes are both small. There arctan2 has no gradient, so move to (1, 0).
    vanishing = ops.cast(cos * cos + sin * sin < 0.5, cos.dtype)
    return ops.arctan2(sin, cos + vanishing)
