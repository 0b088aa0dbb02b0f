"""The gated cells, run along a sequence."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import keras
from keras import ops

from keras_cinit import axes
from keras_cinit.backend import Tensor, on_device
from keras_cinit.backend.loops import loop, step_ops
from keras_cinit.backend.noise import Noise
from keras_cinit.layers import cells
from keras_cinit.layers.sequences import Recurrent, wide_dtype

# What the layer keeps of its keyword arguments. The others are the cell's.
_LAYER_KEYWORDS = "name trainable dtype activity_regularizer input_shape".split()

_LOOP_ARGUMENTS = """\
        return_sequences: Whether to return the output of every step, and not only the last.
        return_state: Whether to return the last states after the output.
        go_backwards: Whether to read the sequence from its end. The outputs are then reversed too.
        stateful: Whether each call starts from the last one's states, until ``reset_state()``.
        unroll: Whether to write the loop out, for a short sequence of known length.
        zero_output_for_mask: Whether a masked step gives zeros, and not the previous output.
        **kwargs: What every Keras layer takes, such as ``name`` and ``dtype``.

    The input has shape ``(batch, steps, 2 * inputs)``, and each state ``(batch, 2 * units)``. The
    call takes an ``initial_state`` and a ``mask``. States are float32 under mixed precision. The
    weights are in ``cell``."""


class _Gated(Recurrent, keras.layers.RNN):
    """Does what ``RNN`` does with the cell, but multiplies all inputs before the loop."""

    _cell_class: ClassVar[type[cells.GatedCell]]

    def __init__(
        self,
        units: int,
        *,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        zero_output_for_mask: bool = False,
        **kwargs: Any,
    ) -> None:
        own = {name: kwargs.pop(name) for name in _LAYER_KEYWORDS if name in kwargs}
        shared = {name: own[name] for name in ("dtype", "trainable") if name in own}
        cell = self._cell_class(units, name="cell", **shared, **kwargs)
        super().__init__(
            *(cell, return_sequences, return_state, go_backwards, stateful, unroll),
            zero_output_for_mask,
            **own,
        )
        self.units, self.state_count = cell.units, cell.state_count
        self.supports_masking, self.autocast = True, False
        self._noise = Noise(cell.seed_generator, cell.seed is not None)

    def __call__(self, sequences: Tensor, *args: Any, **kwargs: Any) -> Any:
        axes.check(type(self).__name__, sequences, axes.MOVE_THE_AXIS, False)
        return super().__call__(sequences, *args, **kwargs)

    def _output_width(self, features: int) -> int:
        return 2 * self.units

    def build(self, sequences_shape: Any, initial_state_shape: Any = None) -> None:
        self._build_states(sequences_shape)
        if not self.cell.built:
            self.cell.build((sequences_shape[0], sequences_shape[2]))

    def call(
        self,
        sequences: Tensor,
        initial_state: Any = None,
        mask: Tensor = None,
        training: bool | None = False,
        sequences_mask: Tensor = None,  # Keras's name for the mask, if there is a state too
    ) -> Any:
        if self.unroll and sequences.shape[1] is None:
            raise ValueError(f"`unroll=True` needs a known length. Received: {sequences.shape}")
        sequences = on_device(sequences)
        cell, batch, dtype = self.cell, ops.shape(sequences)[0], wide_dtype(self)
        first = self._first_states(sequences, initial_state)
        first = first or [ops.zeros((batch, 2 * self.units), dtype)] * self.state_count

        def kept(width: int, rate: float) -> Tensor | None:
            if not (training and rate):
                return None
            return ops.cast(self._noise.uniform((batch, width), sequences) >= rate, dtype) / (
                1 - rate
            )

        x, mask = ops.swapaxes(sequences, 0, 1), sequences_mask if mask is None else mask
        valid = [] if mask is None else [ops.transpose(ops.cast(mask, "bool"))[..., None, None]]
        if valid:  # so that padding, even NaN, reaches no gradient
            x = ops.where(valid[0][..., 0], x, 0)
        terms = cell.project(x, kept(x.shape[-1], cell.dropout))
        dtype = terms[0].dtype  # Keras may have rounded float64 to float32
        advance = cell.stepper(kept(2 * self.units, cell.recurrent_dropout), dtype)

        def masked(states: list[Tensor], terms: Sequence[Tensor]) -> list[Tensor]:
            pairs = zip(advance(states, terms), states, strict=True)
            return [step_ops.where(terms[-1], new, old) for new, old in pairs]

        states, outputs = loop(
            masked if valid else advance,
            [ops.cast(cells.by_part(h), dtype) for h in first],
            [*terms, *valid],
            reverse=self.go_backwards,
            keep=self.return_sequences,
            unroll=self.unroll,
        )
        if not self.return_sequences:
            outputs, last = states[0], 0 if self.go_backwards else -1
            valid = [steps[last] for steps in valid]
        if valid and self.zero_output_for_mask:
            outputs = ops.where(valid[0], outputs, 0)
        if self.return_sequences:
            outputs = ops.swapaxes(ops.flip(outputs, 0) if self.go_backwards else outputs, 0, 1)
        return self._results(cells.interleaved(outputs), list(map(cells.interleaved, states)))

    def compute_mask(self, inputs: Any, mask: Tensor) -> Any:
        reverse = self.go_backwards and mask is not None
        return super().compute_mask(inputs, ops.flip(mask, 1) if reverse else mask)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        del config["cell"]
        return self.cell.get_config() | config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexGRU(_Gated):
    __doc__ = f"""A gated recurrent unit with a complex state and real gates.

{cells.GRU_EQUATIONS}

{cells.CELL_ARGUMENTS}
{_LOOP_ARGUMENTS}

    >>> ComplexGRU(3, return_sequences=True)(keras.Input((10, 4))).shape
    (None, 10, 6)
    """

    _cell_class = cells.ComplexGRUCell


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexLSTM(_Gated):
    __doc__ = f"""A long short-term memory with complex states and real gates.

{cells.LSTM_EQUATIONS}

{cells.CELL_ARGUMENTS}
{cells.FORGET_ARGUMENT}
{_LOOP_ARGUMENTS}

    >>> keras.layers.Bidirectional(ComplexLSTM(3))(keras.Input((10, 4))).shape
    (None, 12)
    """

    _cell_class = cells.ComplexLSTMCell
