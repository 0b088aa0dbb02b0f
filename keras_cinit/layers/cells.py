"""Gated cells with a complex state and real gates, which commute with a turn of the phase.

Within a step a complex tensor is (..., 2, n): the real parts, then the imaginary ones. A real
gate then broadcasts over both.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import keras
from keras import ops

from keras_cinit import checks
from keras_cinit.backend import Tensor, arrays
from keras_cinit.backend.loops import Step, step_ops
from keras_cinit.initializers.seeds import reseeded
from keras_cinit.initializers.variance_scaling import ComplexRayleigh
from keras_cinit.interleaved import as_pairs
from keras_cinit.layers import initialization, penalties
from keras_cinit.layers.base import (
    ConstraintLike,
    InitializerLike,
    InterleavedLayer,
    RegularizerLike,
    number_within,
)
from keras_cinit.layers.sequences import refuse_complex, wide_dtype
from keras_cinit.ops.scan import check_state
from keras_cinit.specs import KernelSpec, LayerSpec

# Added to |z|², so that the root has a gradient at 0.
_TINY = 1e-20

GRU_EQUATIONS = """\
    With squash(v) = v / √(1 + \\|v\\|²), a step is::

        update, reset = sigmoid(|x| @ gate_kernel + |h| @ gate_recurrent_kernel + bias)
        candidate = squash(x @ kernel + reset · (h @ recurrent_kernel))
        h = update · h + (1 − update) · candidate"""

LSTM_EQUATIONS = """\
    With squash(v) = v / √(1 + \\|v\\|²), a step from the states ``[h, c]`` is::

        input, forget, output = sigmoid(|x| @ gate_kernel + |h| @ gate_recurrent_kernel + bias)
        c = forget · c + input · squash(x @ kernel + h @ recurrent_kernel)
        h = output · squash(c)"""

CELL_ARGUMENTS = """\
    So \\|h\\| stays below 1, and turning the phase of the input turns that of the output. Input,
    output and states are real and interleaved along the last axis: re, im, re, im.

    Args:
        units: The number of complex outputs.
        recurrent_activation: The gates' function, with values from 0 to 1.
        use_bias: Whether the gates have a bias. The candidate never has one.
        kernel_initializer: For ``kernel``, of shape ``(2, inputs, units)``, and read as by
            ``ComplexDense``. By default ``ComplexRayleigh("glorot")``.
        recurrent_initializer: For ``recurrent_kernel``, of shape ``(2, units, units)``.
            ``"orthogonal"`` gives a unitary matrix.
        gate_initializer: For each gate's real kernel, in ``gate_kernel``.
        gate_recurrent_initializer: The same for ``gate_recurrent_kernel``.
        bias_initializer: For the gates' real bias.
        kernel_regularizer: For both kernels of the input.
        recurrent_regularizer: For both kernels of the state.
        bias_regularizer: For the bias.
        kernel_constraint: For both kernels of the input.
        recurrent_constraint: For both kernels of the state.
        bias_constraint: For the bias.
        dropout: The share of the complex inputs to drop in training, the same at each step.
        recurrent_dropout: The share of the state that the kernels do not see in training.
        seed: An integer that makes the dropout repeatable."""

FORGET_ARGUMENT = """\
        unit_forget_bias: Whether the bias of the forget gate starts at 1."""


def by_part(x: Tensor) -> Tensor:
    """Turn interleaved (..., 2n) into (..., 2, n)."""
    return ops.swapaxes(as_pairs(x, -1), -1, -2)


def interleaved(z: Tensor) -> Tensor:
    """Undo `by_part`."""
    *others, _, size = ops.shape(z)
    return arrays().reshape(ops.swapaxes(z, -1, -2), (*others, 2 * size))


def _modulus(z: Tensor) -> Tensor:
    return step_ops.sqrt(step_ops.sum(z * z, axis=-2) + _TINY)


def _squash(z: Tensor) -> Tensor:
    return z * step_ops.rsqrt(step_ops.sum(z * z, axis=-2, keepdims=True) + 1)


def _real_matrix(kernel: keras.Variable) -> Tensor:
    """Return the matrix that multiplies by ``kernel``, with all real parts first."""
    real, imag = ops.unstack(kernel.value)
    return ops.concatenate([ops.concatenate(row, 1) for row in ([real, imag], [-imag, real])], 0)


class _EachGate(keras.Initializer):
    """Draws each gate's share of the last axis on its own."""

    def __init__(self, sources: Sequence[Any]) -> None:
        self.sources = sources
        self.seed = getattr(sources[0], "seed", None)  # setting it reseeds those of Keras

    def __call__(self, shape: Any, dtype: Any = None) -> Tensor:
        share = (*shape[:-1], shape[-1] // len(self.sources))
        gates = (reseeded(source, (repr(self.seed), n)) for n, source in enumerate(self.sources))
        return ops.concatenate([gate(share, dtype=dtype) for gate in gates], -1)


class GatedCell(InterleavedLayer, keras.layers.SimpleRNNCell):
    """The weights and the gates. A subclass gives the new states.

    Keras's ``RNN`` keeps one dropout mask for a whole sequence only in cells that descend
    from its own.
    """

    role = "linear"
    gate_count: ClassVar[int]
    state_count: ClassVar[int]
    _arguments: ClassVar[tuple[str, ...]] = ("gate_initializer", "gate_recurrent_initializer")

    def __init__(
        self,
        units: int,
        *,
        recurrent_activation: str | Callable[[Tensor], Tensor] = "sigmoid",
        use_bias: bool = True,
        kernel_initializer: InitializerLike | None = None,
        recurrent_initializer: InitializerLike = "orthogonal",
        gate_initializer: InitializerLike = "glorot_uniform",
        gate_recurrent_initializer: InitializerLike = "orthogonal",
        bias_initializer: InitializerLike = "zeros",
        kernel_regularizer: RegularizerLike = None,
        recurrent_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        kernel_constraint: ConstraintLike = None,
        recurrent_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        if "activation" in kwargs:
            raise ValueError(
                "A complex gated cell takes no `activation`: it squashes the modulus alone, which "
                f"keeps the phase. Received: activation={kwargs['activation']!r}"
            )
        if kernel_initializer is None:
            kernel_initializer = ComplexRayleigh("glorot")
        super().__init__(
            -1,
            units=checks.positive_integer("units", units),
            activation=None,
            use_bias=use_bias,
            kernel_initializer=initialization.get(kernel_initializer),
            recurrent_initializer=initialization.get(recurrent_initializer),
            bias_initializer=bias_initializer,
            kernel_regularizer=kernel_regularizer,
            recurrent_regularizer=recurrent_regularizer,
            bias_regularizer=bias_regularizer,
            kernel_constraint=kernel_constraint,
            recurrent_constraint=recurrent_constraint,
            bias_constraint=bias_constraint,
            dropout=number_within("dropout", dropout, 0, 1),
            recurrent_dropout=number_within("recurrent_dropout", recurrent_dropout, 0, 1),
            seed=seed,
            **kwargs,
        )
        self.recurrent_activation = keras.activations.get(recurrent_activation)
        self.gate_initializer = keras.initializers.get(gate_initializer)
        self.gate_recurrent_initializer = keras.initializers.get(gate_recurrent_initializer)
        self.output_size = 2 * self.units
        self.state_size = [self.output_size] * self.state_count

    def _new_states(
        self, states: list[Tensor], gates: Sequence[Tensor], from_input: Tensor, from_state: Tensor
    ) -> list[Tensor]:
        raise NotImplementedError

    def _bias_initializers(self) -> list[Any]:
        return [self.bias_initializer] * self.gate_count

    def build(self, input_shape: Any) -> None:
        self.kernel, self.gate_kernel = self._kernels("kernel", self._features(input_shape))
        self.recurrent_kernel, self.gate_recurrent_kernel = self._kernels("recurrent", self.units)
        self.bias = None
        if self.use_bias:
            shape, initializer = (
                (self.gate_count * self.units,),
                _EachGate(self._bias_initializers()),
            )
            self.bias = self._weight(
                "bias", shape, initializer, self.bias_regularizer, self.bias_constraint
            )

    def _kernels(self, kind: str, rows: int) -> tuple[keras.Variable, keras.Variable]:
        """Return the complex and the real kernel of the input, or those of the state."""
        initializer, regularizer, constraint = (
            getattr(self, f"{kind}_{what}") for what in ("initializer", "regularizer", "constraint")
        )
        name, real = "kernel", self.gate_initializer
        if kind == "recurrent":
            name, real = "recurrent_kernel", self.gate_recurrent_initializer
        stacked = initialization.for_kernel(initializer, (rows, self.units), 1, None)
        gates, columns = _EachGate([real] * self.gate_count), self.gate_count * self.units
        adapted = (
            penalties.regularizer_for_kernel(regularizer),
            penalties.constraint_for_kernel(constraint),
        )
        return (
            self._weight(name, (2, rows, self.units), stacked, *adapted),
            self._weight(f"gate_{name}", (rows, columns), gates, regularizer, constraint),
        )

    def _weight(
        self, name: str, shape: Any, initializer: Any, regularizer: Any, constraint: Any
    ) -> keras.Variable:
        options = {"regularizer": regularizer, "constraint": constraint, "autocast": False}
        return self.add_weight(shape, initializer, wide_dtype(self), name=name, **options)

    def project(self, x: Tensor, kept: Tensor | None) -> list[Tensor]:
        """Return the input's terms of the gates and of the candidate, for any number of steps.

        ``kept`` is a mask of dropout, as wide as ``x``. Its even entries serve both parts.
        """
        z = by_part(ops.cast(self._as_float(x), wide_dtype(self)))
        if kept is not None:
            z = z * ops.cast(kept[:, None, ::2], z.dtype)
        gates = ops.matmul(_modulus(z), self.gate_kernel)
        *others, _, size = ops.shape(z)
        flat = ops.matmul(arrays().reshape(z, (*others, 2 * size)), _real_matrix(self.kernel))
        candidate = arrays().reshape(flat, (*others, 2, self.units))
        return [gates if self.bias is None else gates + self.bias.value, candidate]

    def stepper(self, kept: Tensor | None, dtype: Any) -> Step:
        """Return the function from the states, and a step of `project`, to the new states."""
        matrix = ops.cast(_real_matrix(self.recurrent_kernel), dtype)
        gate_matrix = ops.cast(self.gate_recurrent_kernel.value, dtype)
        units, reshape, activation = self.units, step_ops.reshape, self.recurrent_activation
        if kept is not None:
            kept = ops.cast(kept[:, None, ::2], dtype)

        def step(states: list[Tensor], terms: Sequence[Tensor]) -> list[Tensor]:
            h = states[0] if kept is None else states[0] * kept
            gates = activation(terms[0] + _modulus(h) @ gate_matrix)
            gates = ops.split(reshape(gates, (-1, self.gate_count, units)), self.gate_count, 1)
            from_state = reshape(reshape(h, (-1, 2 * units)) @ matrix, (-1, 2, units))
            return self._new_states(states, gates, terms[1], from_state)

        return step

    def call(
        self, inputs: Tensor, states: Any, training: bool | None = False
    ) -> tuple[Tensor, Any]:
        given = keras.tree.flatten(states)
        refuse_complex(self, given)
        for state in given:
            check_state(state, (inputs.shape[0], self.output_size))
        terms = self.project(inputs, self.get_dropout_mask(inputs) if training else None)
        dtype, kept = (
            terms[0].dtype,
            self.get_recurrent_dropout_mask(given[0]) if training else None,
        )
        new = self.stepper(kept, dtype)([ops.cast(by_part(h), dtype) for h in given], terms)
        new = [ops.cast(interleaved(h), self.compute_dtype) for h in new]
        return new[0], new if keras.tree.is_nested(states) else new[0]

    def compute_output_spec(
        self, inputs: Tensor, states: Any, training: bool | None = False
    ) -> Any:
        def like_a_state(_: Any = None) -> keras.KerasTensor:
            return keras.KerasTensor((inputs.shape[0], self.output_size), self.compute_dtype)

        return like_a_state(), keras.tree.map_structure(like_a_state, states)

    def compute_output_shape(self, input_shape: Any) -> Any:
        shape = (input_shape[0], self.output_size)
        return shape, [shape] * self.state_count

    def get_initial_state(self, batch_size: Any = None) -> list[Tensor]:
        return [ops.zeros((batch_size, size), self.compute_dtype) for size in self.state_size]

    def layer_spec(self) -> LayerSpec:
        """Describe this cell to ``audit``, ``reinitialize`` and ``calibrate``."""
        gates: dict[str, Any] = {"groups": self.gate_count}
        state: dict[str, Any] = {"use": "recurrence"}
        kernels = [
            KernelSpec(
                self.gate_recurrent_kernel,
                initializer=self.gate_recurrent_initializer,
                **gates,
                **state,
            ),
            KernelSpec(
                self.gate_kernel, bias=self.bias, initializer=self.gate_initializer, **gates
            ),
            KernelSpec(
                self.recurrent_kernel, "stacked", initializer=self.recurrent_initializer, **state
            ),
            KernelSpec(self.kernel, "stacked", initializer=self.kernel_initializer),
        ]
        return LayerSpec(self.role, kernels)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        del config["activation"]
        return config | {
            "recurrent_activation": keras.activations.serialize(self.recurrent_activation)
        }


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexGRUCell(GatedCell):
    __doc__ = f"""One step of ``ComplexGRU``, for ``keras.layers.RNN``.

{GRU_EQUATIONS}

{CELL_ARGUMENTS}
        **kwargs: What every Keras layer takes, such as ``name`` and ``dtype``.

    >>> keras.layers.RNN([ComplexGRUCell(8), ComplexGRUCell(3)])(keras.Input((10, 4))).shape
    (None, 6)
    """

    gate_count, state_count = 2, 1

    def _new_states(
        self, states: list[Tensor], gates: Sequence[Tensor], from_input: Tensor, from_state: Tensor
    ) -> list[Tensor]:
        (h,), (update, reset) = states, gates
        candidate = _squash(from_input + reset * from_state)
        return [candidate + update * (h - candidate)]


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexLSTMCell(GatedCell):
    __doc__ = f"""One step of ``ComplexLSTM``, for ``keras.layers.RNN``.

{LSTM_EQUATIONS}

{CELL_ARGUMENTS}
{FORGET_ARGUMENT}
        **kwargs: What every Keras layer takes, such as ``name`` and ``dtype``.

    >>> keras.layers.RNN(ComplexLSTMCell(3))(keras.Input((10, 4))).shape
    (None, 6)
    """

    gate_count, state_count = 3, 2
    _arguments = (*GatedCell._arguments, "unit_forget_bias")

    def __init__(self, units: int, *, unit_forget_bias: bool = True, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self.unit_forget_bias = unit_forget_bias

    def _bias_initializers(self) -> list[Any]:
        forget = keras.initializers.Ones() if self.unit_forget_bias else self.bias_initializer
        return [self.bias_initializer, forget, self.bias_initializer]

    def _new_states(
        self, states: list[Tensor], gates: Sequence[Tensor], from_input: Tensor, from_state: Tensor
    ) -> list[Tensor]:
        input_gate, forget, output = gates
        c = forget * states[1] + input_gate * _squash(from_input + from_state)
        return [output * _squash(c), c]
