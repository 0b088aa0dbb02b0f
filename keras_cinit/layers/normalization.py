"""Complex batch normalization and layer normalization."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import keras
from keras import constraints, ops, regularizers

from keras_cinit import checks
from keras_cinit import ops as complex_ops
from keras_cinit.backend import Tensor, arrays, kernels
from keras_cinit.checks import Shape
from keras_cinit.interleaved import as_pairs, is_complex
from keras_cinit.layers import initialization, whitening, windows
from keras_cinit.layers.base import (
    LAST,
    ConstraintLike,
    InitializerLike,
    InterleavedLayer,
    RegularizerLike,
    number_within,
)


class _Normalization(InterleavedLayer):
    """What both share: a learned scale ``gamma`` and shift ``beta``, and 32-bit statistics."""

    role = "normalization"
    _arguments: ClassVar[tuple[str, ...]] = (
        *"axis epsilon center scale beta_initializer gamma_initializer".split(),
        *"beta_regularizer gamma_regularizer beta_constraint gamma_constraint".split(),
    )

    def __init__(
        self,
        axis: int,
        epsilon: float,
        center: bool,
        scale: bool,
        beta: tuple[InitializerLike, RegularizerLike, ConstraintLike],
        gamma: tuple[InitializerLike, RegularizerLike, ConstraintLike],
        **kwargs: Any,
    ) -> None:
        super().__init__(axis, **kwargs)
        self.epsilon = number_within("epsilon", epsilon, 0, math.inf)
        self.center, self.scale = center, scale
        self.beta_initializer = initialization.get(beta[0])
        self.gamma_initializer = initialization.get(gamma[0])
        self.beta_regularizer = regularizers.get(beta[1])
        self.gamma_regularizer = regularizers.get(gamma[1])
        self.beta_constraint = constraints.get(beta[2])
        self.gamma_constraint = constraints.get(gamma[2])
        self.supports_masking = True

    def _add_scale_and_shift(self, shape: Shape, gamma_shape: Shape, gamma_layout: Any) -> None:
        self.gamma = self.beta = None
        if self.scale:
            self.gamma = self.add_weight(
                name="gamma",
                shape=gamma_shape,
                initializer=gamma_layout(self.gamma_initializer),
                regularizer=self.gamma_regularizer,
                constraint=self.gamma_constraint,
                autocast=False,
            )
        if self.center:
            self.beta = self.add_weight(
                name="beta",
                shape=shape,
                initializer=initialization.Interleaved(self.beta_initializer),
                regularizer=self.beta_regularizer,
                constraint=self.beta_constraint,
                autocast=False,
            )

    def _widened(self, x: Tensor) -> Tensor:
        """Half precision has too little range for statistics."""
        return ops.cast(x, "float64" if self.compute_dtype == "float64" else "float32")


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexBatchNormalization(_Normalization):
    """Whitens the two parts of each complex feature (Trabelsi et al. 2018).

    With a feature as a row x = (re, im), its mean m and its 2×2 covariance V, the output is
    ``(x - m) @ (V + epsilon · I)^(-1/2) / √2 @ gamma + beta``. Before ``gamma``, the parts are
    uncorrelated, and the power E|z|² is 1.

    In training, m and V are the batch's, over all other axes and without masked positions.
    In inference, and while ``trainable`` is false, they are the moving averages. These start
    as those of circular input of unit power, which a new layer passes on unchanged.

    The input is real and interleaved along ``axis``, and the output has the same shape.

    Args:
        axis: The interleaved axis: 1 for channels first.
        momentum: The share of a moving average that each training step keeps.
        epsilon: Added to each part's variance, so that nothing is divided by zero.
        center: Whether to add the learned shift ``beta``.
        scale: Whether to multiply by the learned matrix ``gamma``.
        beta_initializer: Gives each feature's shift, as a complex number.
        gamma_initializer: Gives a complex number for each feature. ``gamma`` starts as the
            matrix that multiplies by it, so ``"ones"`` is the identity.
        moving_mean_initializer: Gives each feature's mean, as a complex number.
        moving_variance_initializer: Gives each feature's variance E|z - m|², which starts
            evenly shared between uncorrelated parts.
        beta_regularizer: A penalty on ``beta``.
        gamma_regularizer: A penalty on the entries of ``gamma``.
        beta_constraint: Applied to ``beta`` after each update.
        gamma_constraint: Applied to ``gamma`` after each update.
        synchronized: On TensorFlow, whether to pool the statistics over the replicas of a
            ``tf.distribute`` strategy. JAX always pools over its devices.
        **kwargs: What every Keras layer takes, such as ``name`` and ``dtype``.

    Attributes:
        gamma: Shape ``(features, 2, 2)``.
        beta: Shape ``(2 * features,)``, interleaved.
        moving_mean: Shape ``(2 * features,)``, interleaved.
        moving_variance: The covariances, of shape ``(features, 2, 2)``.

    >>> x = np.random.default_rng(0).normal(5, [1, 30], size=(1000, 2))
    >>> y = keras.ops.convert_to_numpy(ComplexBatchNormalization()(x, training=True))
    >>> [round(float(variance), 2) for variance in y.var(axis=0)]
    [0.5, 0.5]
    """

    _arguments = (
        *_Normalization._arguments,
        *"momentum moving_mean_initializer moving_variance_initializer synchronized".split(),
    )

    def __init__(
        self,
        axis: int = LAST,
        momentum: float = 0.99,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: InitializerLike = "zeros",
        gamma_initializer: InitializerLike = "ones",
        moving_mean_initializer: InitializerLike = "zeros",
        moving_variance_initializer: InitializerLike = "ones",
        beta_regularizer: RegularizerLike = None,
        gamma_regularizer: RegularizerLike = None,
        beta_constraint: ConstraintLike = None,
        gamma_constraint: ConstraintLike = None,
        *,
        synchronized: bool = False,
        **kwargs: Any,
    ) -> None:
        beta = beta_initializer, beta_regularizer, beta_constraint
        gamma = gamma_initializer, gamma_regularizer, gamma_constraint
        super().__init__(axis, epsilon, center, scale, beta, gamma, **kwargs)
        if synchronized and keras.config.backend() != "tensorflow":
            raise ValueError(
                "As in Keras's own layer, `synchronized` needs the TensorFlow backend. "
                f"Received: synchronized={synchronized!r} on {keras.config.backend()!r}"
            )
        self.synchronized = synchronized
        self.momentum = number_within("momentum", momentum, 0, 1, closed=True)
        self.moving_mean_initializer = initialization.get(moving_mean_initializer)
        self.moving_variance_initializer = initialization.get(moving_variance_initializer)
        if is_complex(initialization.stated_value(self.moving_variance_initializer)):
            raise TypeError(
                "A variance is real, so `moving_variance_initializer` must be. Received: "
                f"a constant of {self.moving_variance_initializer.value!r}"
            )

    def build(self, input_shape: Any) -> None:
        features = self._features(input_shape)
        vector, matrices = (2 * features,), (features, 2, 2)
        self.input_spec = keras.InputSpec(ndim=len(input_shape), axes={self.axis: 2 * features})
        self._add_scale_and_shift(vector, matrices, initialization.Factors)
        statistic = {"trainable": False, "autocast": False}
        self.moving_mean = self.add_weight(
            name="moving_mean",
            shape=vector,
            initializer=initialization.Interleaved(self.moving_mean_initializer),
            **statistic,
        )
        self.moving_variance = self.add_weight(
            name="moving_variance",
            shape=matrices,
            initializer=initialization.Covariances(self.moving_variance_initializer),
            **statistic,
        )

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        if mask is not None and len(mask.shape) != len(inputs.shape) - 1:
            raise ValueError(
                "A mask has the inputs' shape without the interleaved axis. Received: "
                f"mask.shape={tuple(mask.shape)}, inputs.shape={tuple(inputs.shape)}"
            )

        def normalize(x: Tensor) -> Tensor:
            shape = ops.shape(x)
            rows = arrays().reshape(x, (-1, x.shape[-1]))
            if not (training and self.trainable):
                return arrays().reshape(self._by_moving_statistics(rows), shape)
            counted = None
            if mask is not None:
                counted = ops.reshape(ops.broadcast_to(ops.cast(mask, "bool"), shape[:-1]), (-1, 1))
            return arrays().reshape(self._by_batch_statistics(rows, counted), shape)

        x = self._widened(self._as_float(inputs))
        return ops.cast(windows.with_channels_last(normalize, x, self.axis), self.compute_dtype)

    def _by_moving_statistics(self, rows: Tensor) -> Tensor:
        centred, covariance = (
            rows - self._widened(self.moving_mean),
            self._widened(self.moving_variance),
        )
        return whitening.normalize(centred, covariance, *self._scale_and_shift(rows), self.epsilon)

    def _by_batch_statistics(self, rows: Tensor, counted: Tensor) -> Tensor:
        y, mean, covariance = whitening.normalize_by_the_batch(
            rows, counted, *self._scale_and_shift(rows), self.epsilon, self._pooled
        )
        self._update(self.moving_mean, mean)
        self._update(self.moving_variance, covariance)
        return y

    def _scale_and_shift(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        size, gamma, beta = rows.shape[-1], self.gamma, self.beta
        if gamma is None:
            gamma = ops.tile(ops.eye(2)[None], (size // 2, 1, 1))
        return self._widened(gamma), self._widened(ops.zeros((size,)) if beta is None else beta)

    def _pooled(self, total: Tensor) -> Tensor:
        """Return the mean over replicas. Only ratios of two such means are used."""
        if not self.synchronized:
            return total
        return ops.moments(total[None], [0], synchronized=True)[0]

    def _update(self, average: keras.Variable, value: Tensor) -> None:
        average.assign(self._widened(average) * self.momentum + value * (1 - self.momentum))


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexLayerNormalization(_Normalization):
    """Gives the complex features at each position a mean of 0 and a power of 1.

    With m as the complex mean over the features, the output is
    ``gamma · (z - m) / √(mean|z - m|² + epsilon) + beta``, where ``gamma`` and ``beta`` are
    complex. Each example is normalized alone, and alike in training and inference.

    The input is real and interleaved along ``axis``, and the output has the same shape.

    Args:
        axis: The interleaved axis: 1 for channels first. To normalize over further axes
            too, give a list whose last entry is the interleaved one, such as ``[-2, -1]``.
        epsilon: Added to the power, so that nothing is divided by zero.
        center: Whether to add the learned shift ``beta``.
        scale: Whether to multiply by the learned factor ``gamma``.
        beta_initializer: Gives each feature's shift, as a complex number.
        gamma_initializer: Gives each feature's factor, as a complex number.
        beta_regularizer: A penalty on both parts of ``beta``.
        gamma_regularizer: A penalty on both parts of ``gamma``.
        beta_constraint: Applied to ``beta`` after each update.
        gamma_constraint: Applied to ``gamma`` after each update.
        **kwargs: What every Keras layer takes, such as ``name`` and ``dtype``.

    Attributes:
        gamma: Has the sizes of the normalized axes, and is interleaved along its last.
        beta: Like ``gamma``.

    >>> y = ComplexLayerNormalization(epsilon=1e-9)(np.array([[4.0, 5.0, -2.0, -3.0]]))
    >>> [round(float(part), 3) for part in keras.ops.convert_to_numpy(y)[0]]
    [0.6, 0.8, -0.6, -0.8]
    """

    def __init__(
        self,
        axis: int | Sequence[int] = LAST,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: InitializerLike = "zeros",
        gamma_initializer: InitializerLike = "ones",
        beta_regularizer: RegularizerLike = None,
        gamma_regularizer: RegularizerLike = None,
        beta_constraint: ConstraintLike = None,
        gamma_constraint: ConstraintLike = None,
        **kwargs: Any,
    ) -> None:
        axes = list(axis) if isinstance(axis, Sequence) else [axis]
        if not axes or not all(map(checks.is_integer, axes)):
            raise TypeError(f"`axis` must be an integer, or a list of them. Received: {axis=}")
        beta = beta_initializer, beta_regularizer, beta_constraint
        gamma = gamma_initializer, gamma_regularizer, gamma_constraint
        super().__init__(axes[-1], epsilon, center, scale, beta, gamma, **kwargs)
        self.axes = tuple(map(int, axes))

    def build(self, input_shape: Any) -> None:
        self._features(input_shape)
        rank = len(input_shape)
        axes = [a % rank for a in self.axes if -rank <= a < rank and input_shape[a] is not None]
        if len(set(axes)) != len(self.axes):
            raise ValueError(
                "`axis` must name distinct axes of known size. Received: "
                f"axis={list(self.axes)}, shape={tuple(input_shape)}"
            )
        self.input_spec = keras.InputSpec(axes={a: input_shape[a] for a in self.axes})
        shape = tuple(input_shape[a] for a in (*sorted(axes[:-1]), axes[-1]))
        self._add_scale_and_shift(shape, shape, initialization.Interleaved)

    def call(self, inputs: Tensor) -> Tensor:
        rank = len(inputs.shape)
        last = self.axis % rank
        # The other normalized axes, as they lie once the interleaved one has moved to the end.
        others = [a % rank - (a % rank > last) for a in self.axes[:-1]]
        axes = (*others, rank - 1)

        def normalize(x: Tensor) -> Tensor:
            shape = [x.shape[a] if a in axes else 1 for a in range(rank)]
            gamma, beta = (
                None if weight is None else ops.reshape(self._widened(weight), shape)
                for weight in (self.gamma, self.beta)
            )
            if kernels.has_complex_views(x) and min(axes) == rank - len(axes):
                return kernels.layer_normalization(x, axes, gamma, beta, self.epsilon)
            pairs = as_pairs(x, -1)
            pairs = pairs - ops.mean(pairs, axes, keepdims=True)
            centred = arrays().reshape(pairs, ops.shape(x))
            power = 2 * ops.mean(centred * centred, axes, keepdims=True)
            y = centred * ops.rsqrt(power + self.epsilon)
            if gamma is not None:
                y = complex_ops.multiply(y, gamma, -1)
            return y if beta is None else y + beta

        x = self._widened(self._as_float(inputs))
        return ops.cast(windows.with_channels_last(normalize, x, self.axis), self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        # Keras drops a list under the key "axis" when it reads an .h5 file.
        return super().get_config() | {"other_axes": list(self.axes[:-1])}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = dict(config)
        axes = [*config.pop("other_axes"), config.pop("axis")]
        return cls(axes, **config)
