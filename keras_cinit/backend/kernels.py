"""Small steps of the layers that PyTorch, which fuses nothing, does faster in its own way."""

import keras
from keras import ops

from keras_cinit.backend.tensors import Tensor, arrays

IS_TORCH = keras.config.backend() == "torch"


def swap_parts(x: Tensor) -> Tensor:
    """Exchange each real part with its imaginary part, along the last axis."""
    pairs = arrays().reshape(x, (-1, 2))
    return arrays().reshape(pairs.roll(1, 1) if IS_TORCH else ops.flip(pairs, 1), ops.shape(x))


def sum_of_products(products: list[tuple[Tensor, Tensor]], start: Tensor | None = None) -> Tensor:
    """Return ``start + a * b + c * d + ...``. The first product has the result's shape."""
    (a, b), *others = products
    if not IS_TORCH:
        total = a * b if start is None else a * b + start
        return sum((a * b for a, b in others), total)
    total = a * b if start is None else start.addcmul(a, b)
    for a, b in others:
        total = total.addcmul_(a, b)  # in place, which spares two new tensors
    return total


def gather_at_maxima(
    x: Tensor, score: Tensor, window: tuple[int, ...], strides: tuple[int, ...]
) -> Tensor:
    """On PyTorch, return the pair in ``x`` where ``score`` is greatest in each window.

    Channels are last, and ``x`` has two for each of ``score``'s.
    """
    torch, rank = arrays(), len(window)
    pool = getattr(torch.nn.functional, f"max_pool{rank}d")
    _, best = pool(
        score.permute(0, rank + 1, *range(1, rank + 1)), window, strides, return_indices=True
    )
    best = best.permute(0, *range(2, rank + 2), 1)
    index = best.flatten(1, rank).unsqueeze(-1).expand(-1, -1, -1, 2)
    pairs = x.reshape(x.shape[0], -1, score.shape[-1], 2).gather(1, index)
    return pairs.reshape(*best.shape[:-1], x.shape[-1])
