"""What the recurrent layers share: a state that is given, kept or returned, and masks."""

import collections
from typing import Any

import keras
from keras import ops

from keras_cinit.backend import Tensor, on_device
from keras_cinit.interleaved import ComplexDataError, is_complex
from keras_cinit.ops.scan import check_state


def wide_dtype(layer: keras.Layer) -> str:
    """Return the dtype for what half precision would spoil, such as a state."""
    return "float64" if layer.variable_dtype == "float64" else "float32"


def refuse_complex(layer: keras.Layer, *tensors: Any) -> None:
    for x in filter(is_complex, keras.tree.flatten(tensors)):
        raise ComplexDataError.about(type(layer).__name__, "features", x)


class Recurrent(keras.Layer):
    """A layer from ``(batch, steps, features)`` with states of ``(batch, 2 * units)``.

    It casts its inputs itself, as Keras would round the states to half precision.
    """

    units: int
    return_sequences: bool
    return_state: bool
    stateful: bool
    state_count = 1
    states: Any = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Before `build`, which could blame the shape.
        refuse_complex(self, args, kwargs)
        return super().__call__(*args, **kwargs)

    def _output_width(self, features: int) -> int:
        raise NotImplementedError

    def _build_states(self, shape: Any) -> None:
        if len(shape) != 3 or shape[-1] is None:
            raise ValueError(
                f"{type(self).__name__} takes sequences of shape (batch, steps, features), with a "
                f"known number of features. Received: shape={tuple(shape)}"
            )
        if self.stateful and shape[0] is None:
            raise ValueError(
                "`stateful=True` keeps a state for each example, so the batch size must be known: "
                f"give the `Input` a `batch_size`. Received: shape={tuple(shape)}"
            )
        self.input_spec = keras.InputSpec(ndim=3, axes={-1: shape[-1]})
        if self.stateful:
            options = {"dtype": wide_dtype(self), "trainable": False, "autocast": False}
            # Keras takes no variable in a deque for a weight. So the weights of a trained layer
            # fit a stateful one of any batch size.
            self.states = collections.deque(
                keras.Variable("zeros", (shape[0], 2 * self.units), name="state", **options)
                for _ in range(self.state_count)
            )

    @property
    def variables(self) -> list[keras.Variable]:
        """The weights and the kept states, which a compiled step must carry too."""
        return [*super().variables, *(self.states or ())]

    def reset_state(self) -> None:
        """Set the states that ``stateful=True`` keeps to zero."""
        for state in self.states or ():
            state.assign(ops.zeros(state.shape, state.dtype))

    reset_states = reset_state

    def _check_states(self, sequences: Tensor, initial_state: Any) -> None:
        batch = sequences.shape[0]
        if self.stateful and isinstance(batch, int) and batch != self.states[0].shape[0]:
            raise ValueError(
                f"A stateful layer keeps the batch size it was built for, {self.states[0].shape[0]}"
                f". Received: shape={tuple(sequences.shape)}"
            )
        if initial_state is None:
            return
        given = keras.tree.flatten(initial_state)
        if len(given) != self.state_count:
            raise ValueError(
                f"`initial_state` of {type(self).__name__} must be {self.state_count} tensor(s) of "
                f"shape (batch, {2 * self.units}). Received: {len(given)}"
            )
        for state in given:
            check_state(state, (batch, 2 * self.units))

    def _first_states(self, sequences: Tensor, initial_state: Any) -> list[Tensor] | None:
        """Return the states to start from, or None for zeros."""
        refuse_complex(self, sequences)  # wrappers such as TimeDistributed skip `__call__`
        self._check_states(sequences, initial_state)
        if initial_state is not None:
            given = map(on_device, keras.tree.flatten(initial_state))
            return [ops.cast(h, wide_dtype(self)) for h in given]
        # Copies, because PyTorch needs them for the gradient after they have been overwritten.
        return [state.value * 1 for state in self.states] if self.stateful else None

    def _results(self, outputs: Tensor, states: list[Tensor]) -> Any:
        for variable, state in zip(self.states or (), states, strict=False):
            variable.assign(state)
        outputs = ops.cast(outputs, self.compute_dtype)
        return (outputs, *states) if self.return_state else outputs

    def compute_output_shape(self, sequences_shape: Any, initial_state_shape: Any = None) -> Any:
        batch, steps, features = sequences_shape
        shape = (batch, *[steps] * self.return_sequences, self._output_width(features))
        return (
            (shape, *[(batch, 2 * self.units)] * self.state_count) if self.return_state else shape
        )

    def compute_output_spec(
        self, sequences: Tensor, initial_state: Any = None, *_: Any, **__: Any
    ) -> Any:
        self._check_states(sequences, initial_state)
        shapes = self.compute_output_shape(sequences.shape)
        if not self.return_state:
            return keras.KerasTensor(shapes, self.compute_dtype)
        states = (keras.KerasTensor(shape, wide_dtype(self)) for shape in shapes[1:])
        return keras.KerasTensor(shapes[0], self.compute_dtype), *states

    def compute_mask(self, _: Any, mask: Tensor) -> Any:
        mask = mask if self.return_sequences else None
        return [mask, *[None] * self.state_count] if self.return_state else mask
