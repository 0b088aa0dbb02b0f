"""A loop along the first axis, whose compiled size does not grow with its length."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from keras_cinit.backend.exporting import real_only_format
from keras_cinit.backend.tensors import Tensor, arrays

_BACKEND = keras.config.backend()
if _BACKEND == "jax":
    import jax

#: For the body of a loop. PyTorch runs it anew at each step, where Keras's wrappers would take
#: longer than the arithmetic. The two agree on reshape, sum, sqrt, rsqrt and where.
step_ops: Any = arrays() if _BACKEND == "torch" else ops

#: Maps (states, one slice of each input) to the new states.
type Step = Callable[[list[Tensor], Sequence[Tensor]], list[Tensor]]


def loop(
    step: Step,
    states: list[Tensor],
    inputs: Sequence[Tensor],
    *,
    reverse: bool = False,
    keep: bool = True,
    unroll: bool = False,
) -> tuple[list[Tensor], Tensor]:
    """Return the last states and, if ``keep``, the first of them after each step, stacked.

    With ``reverse`` the loop starts at the end. The stack is in the order of the inputs.
    """
    if not unroll and _BACKEND == "jax":

        def body(states: list[Tensor], slices: Sequence[Tensor]) -> tuple[list[Tensor], Tensor]:
            states = step(states, slices)
            return states, states[0] if keep else None

        return jax.lax.scan(body, states, inputs, reverse=reverse)
    if not unroll and _BACKEND == "tensorflow" and inputs[0].shape[0] != 1:
        run = _for_litert if real_only_format() == "litert" else _in_tensorflow
        return run(step, states, inputs, reverse, keep)
    order, kept = -1 if reverse else 1, []
    for slices in list(zip(*map(ops.unstack, inputs), strict=True))[::order]:
        states = step(states, slices)
        kept += states[:keep]
    return states, arrays().stack(kept[::order]) if keep else None


def with_known_shape(x: Tensor, shape: Any) -> Tensor:
    """Tell TensorFlow a shape that it cannot infer. Its `ensure_shape` does not run in LiteRT."""
    x.set_shape(shape)
    return x


def _in_tensorflow(
    step: Step, states: list[Tensor], inputs: Sequence[Tensor], reverse: bool, keep: bool
) -> tuple[list[Tensor], Tensor]:
    tf, length, shape = arrays(), ops.shape(inputs[0])[0], states[0].shape
    # The gradient of a plain slice would be a whole tensor at each step.
    sources = [
        tf.TensorArray(x.dtype, length, element_shape=x.shape[1:]).unstack(x) for x in inputs
    ]

    def body(count: Tensor, states: list[Tensor], kept: list[Any]) -> tuple[Any, ...]:
        index = length - 1 - count if reverse else count
        new = step(states, [source.read(index) for source in sources])
        new = [with_known_shape(h, old.shape) for h, old in zip(new, states, strict=True)]
        return count + 1, new, [stack.write(index, new[0]) for stack in kept]

    kept = [tf.TensorArray(states[0].dtype, length, element_shape=shape)] if keep else []
    _, states, kept = tf.while_loop(
        lambda count, *_: count < length, body, (0, states, kept), maximum_iterations=length
    )
    return states, with_known_shape(kept[0].stack(), (inputs[0].shape[0], *shape)) if keep else None


def _for_litert(
    step: Step, states: list[Tensor], inputs: Sequence[Tensor], reverse: bool, keep: bool
) -> tuple[list[Tensor], Tensor]:
    """LiteRT has no lists of tensors of an unknown batch size, so the stack grows by copying."""
    tf, length, shapes = arrays(), ops.shape(inputs[0])[0], [h.shape for h in states]

    def body(count: Tensor, states: list[Tensor], kept: Tensor) -> tuple[Any, ...]:
        index = length - 1 - count if reverse else count
        new = step(states, [tf.gather(x, index) for x in inputs])
        new = list(map(with_known_shape, new, shapes, strict=True))
        pieces = [kept, tf.expand_dims(new[0], 0)]
        return count + 1, new, tf.concat(pieces[:: -1 if reverse else 1], 0) if keep else kept

    _, states, kept = tf.while_loop(
        lambda count, *_: count < length,
        body,
        (0, states, tf.expand_dims(states[0], 0)),
        (tf.TensorShape(()), shapes, tf.TensorShape((None, *shapes[0]))),
    )
    if not keep:
        return states, None
    kept = kept[:-1] if reverse else kept[1:]
    return states, with_known_shape(kept, (inputs[0].shape[0], *shapes[0]))
