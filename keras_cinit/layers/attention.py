"""Attention over complex values.

Re(q·k̄) is the real dot product of two interleaved vectors, so between the four complex
projections this is ordinary attention.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import constraints, ops, regularizers

from keras_cinit import checks
from keras_cinit.backend import Tensor, arrays
from keras_cinit.backend.noise import Noise
from keras_cinit.initializers.base import ComplexInitializer
from keras_cinit.initializers.seeds import reseeded
from keras_cinit.initializers.variance_scaling import ComplexRayleigh
from keras_cinit.layers import initialization
from keras_cinit.layers.base import (
    LAST,
    ConstraintLike,
    InitializerLike,
    InterleavedLayer,
    RegularizerLike,
    number_within,
)
from keras_cinit.layers.dense import ComplexDense
from keras_cinit.layers.sequences import refuse_complex

_OF_EACH_PROJECTION = (
    *"use_bias kernel_initializer bias_initializer kernel_regularizer".split(),
    *"bias_regularizer kernel_constraint bias_constraint".split(),
)


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexMultiHeadAttention(InterleavedLayer):
    """Multi-head attention with the weights softmax(Re(q·k̄) · √(2 / key_dim)) on complex values.

    The weights are real and sum to 1. The scale gives logits of variance 1 for queries and keys
    of unit power. Call it as Keras's ``MultiHeadAttention``, on ``(query, value, key=None)``
    of shape ``(batch, steps, 2 * features)``, with their masks, ``attention_mask``,
    ``use_causal_mask`` and ``return_attention_scores``. All three are interleaved along the last
    axis, and so is the output.

    Args:
        num_heads: The number of heads.
        key_dim: The number of complex features in each head's queries and keys.
        value_dim: The same for its values. By default ``key_dim``.
        dropout: The share of the attention weights to drop in training.
        use_bias: Whether each projection adds a complex bias.
        output_shape: The number of complex outputs, or a shape that ends in it. By default,
            as many as the query has.
        attention_axes: The axes to attend along. By default all between batch and features.
        sliding_window: If given, a query sees only keys that are fewer steps away than this.
        flash_attention: Whether to demand the backend's fused kernel. By default it may choose.
        kernel_initializer: Read as by ``ComplexDense``. By default ``ComplexRayleigh("glorot")``.
        bias_initializer: For each projection's bias.
        kernel_regularizer: For each projection's kernel.
        bias_regularizer: For each projection's bias.
        activity_regularizer: Sees the interleaved output.
        kernel_constraint: For each projection's kernel.
        bias_constraint: For each projection's bias.
        seed: An integer that makes the dropout repeatable.
        **kwargs: What every Keras layer takes, such as ``name`` and ``dtype``.

    Attributes:
        query_dense: A ``ComplexDense`` whose outputs are those of one head after another. So are
            ``key_dense`` and ``value_dense``. ``output_dense`` joins the heads.

    >>> x = keras.Input((10, 16))
    >>> ComplexMultiHeadAttention(2, 4)(x, x, use_causal_mask=True).shape
    (None, 10, 16)
    """

    role = "attention"
    _arguments = (
        *"num_heads key_dim value_dim dropout attention_axes sliding_window".split(),
        *("flash_attention", "seed", *_OF_EACH_PROJECTION),
    )

    def __init__(
        self,
        num_heads: int,
        key_dim: int,
        value_dim: int | None = None,
        dropout: float = 0.0,
        use_bias: bool = True,
        output_shape: int | Sequence[int] | None = None,
        attention_axes: int | Sequence[int] | None = None,
        sliding_window: int | None = None,
        flash_attention: bool | None = None,
        kernel_initializer: InitializerLike | None = None,
        bias_initializer: InitializerLike = "zeros",
        kernel_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        activity_regularizer: RegularizerLike = None,
        kernel_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(LAST, activity_regularizer=activity_regularizer, **kwargs)

        def optional(name: str, value: Any) -> Any:
            return None if value is None else checks.positive_integer(name, value)

        self.num_heads = checks.positive_integer("num_heads", num_heads)
        self.key_dim = checks.positive_integer("key_dim", key_dim)
        self.value_dim = optional("value_dim", value_dim) or self.key_dim
        self.dropout, self.use_bias = number_within("dropout", dropout, 0, 1), use_bias
        sizes = [] if output_shape is None else keras.tree.flatten(output_shape)
        self._outputs = tuple(checks.positive_integer("output_shape", size) for size in sizes)
        self.attention_axes = (
            None if attention_axes is None else tuple(keras.tree.flatten(attention_axes))
        )
        self.sliding_window = optional("sliding_window", sliding_window)
        self.flash_attention, self.seed = flash_attention, seed
        if kernel_initializer is None:
            kernel_initializer = ComplexRayleigh("glorot")
        self.kernel_initializer = initialization.get(kernel_initializer)
        self.bias_initializer = initialization.get(bias_initializer)
        self.kernel_regularizer = regularizers.get(kernel_regularizer)
        self.bias_regularizer = regularizers.get(bias_regularizer)
        self.kernel_constraint = constraints.get(kernel_constraint)
        self.bias_constraint = constraints.get(bias_constraint)
        self.supports_masking = True
        if self.dropout:
            self.seed_generator = keras.random.SeedGenerator(seed)
            self._noise = Noise(self.seed_generator, seed is not None)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        refuse_complex(self, args, kwargs)  # before `build`, which could blame the shape
        return super().__call__(*args, **kwargs)

    def _projection(self, name: str, units: int, input_shape: Any) -> ComplexDense:
        options = {argument: getattr(self, argument) for argument in _OF_EACH_PROJECTION}
        for argument in ("kernel_initializer", "bias_initializer"):
            if not isinstance(given := options[argument], ComplexInitializer):
                # Keras's initializers repeat their numbers on each call.
                options[argument] = reseeded(given, (repr(getattr(given, "seed", None)), name))
        dense = ComplexDense(units, name=name, dtype=self.dtype_policy, **options)
        dense.build(input_shape)
        return dense

    def build(self, query_shape: Any, value_shape: Any, key_shape: Any = None) -> None:  # type: ignore[override]
        key_shape, rank = key_shape or value_shape, len(query_shape)
        features, _, _ = map(self._features, (query_shape, value_shape, key_shape))
        if rank < 3 or len(value_shape) != rank or value_shape[1:-1] != key_shape[1:-1]:
            raise ValueError(
                "`query`, `value` and `key` must be (batch, ..., steps, features), of one rank, "
                "and the last two must have the same steps. Received: shapes "
                f"{query_shape}, {value_shape} and {key_shape}"
            )
        inner = range(1, rank - 1)
        axes = [axis + rank if axis < 0 else axis for axis in self.attention_axes or inner]
        if len(set(axes) & set(inner)) != len(axes):
            raise ValueError(
                "`attention_axes` must be distinct, and lie between the batch and the features. "
                f"Received: attention_axes={self.attention_axes}, shape={query_shape}"
            )
        self._axes = tuple(axes)
        self._order = (*(axis for axis in range(rank - 1) if axis not in axes), *axes, rank - 1)
        keys, values = self.num_heads * self.key_dim, self.num_heads * self.value_dim
        self.query_dense = self._projection("query", keys, query_shape)
        self.key_dense = self._projection("key", keys, key_shape)
        self.value_dense = self._projection("value", values, value_shape)
        outputs = math.prod(self._outputs or [features])
        joined = (*query_shape[:-1], 2 * values)
        self.output_dense = self._projection("attention_output", outputs, joined)

    def _folded(self, x: Tensor) -> Tensor:
        """Return (batch and other axes, positions to attend along, features)."""
        if len(x.shape) == 3:
            return x
        x = ops.transpose(x, self._order)
        *sizes, width = ops.shape(x)
        return arrays().reshape(x, (-1, math.prod(sizes[-len(self._axes) :]), width))

    def _sizes(self, x: Tensor) -> tuple[list[Any], list[Any]]:
        """Return the sizes that `_folded` joins into its first axis, and into its second."""
        sizes = ops.shape(x)[:-1]
        others = [size for axis, size in enumerate(sizes) if axis not in self._axes]
        return others, [sizes[axis] for axis in self._axes]

    def call(
        self,
        query: Tensor,
        value: Tensor,
        key: Tensor = None,
        query_mask: Tensor = None,
        value_mask: Tensor = None,
        key_mask: Tensor = None,
        attention_mask: Tensor = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
        use_causal_mask: bool = False,
    ) -> Any:
        reshape, heads = arrays().reshape, self.num_heads
        (others, queries), (_, keys) = self._sizes(query), self._sizes(value)

        def by_head(x: Tensor) -> Tensor:
            x = self._folded(x)
            return reshape(x, (*ops.shape(x)[:2], heads, x.shape[-1] // heads))

        q, v = by_head(self.query_dense(query)), by_head(self.value_dense(value))
        k = by_head(self.key_dense(value if key is None else key))
        # Each mask broadcasts to (batch, heads, queries, keys).
        masks = [
            ops.swapaxes(self._folded(ops.cast(mask, "bool")[..., None])[:, None], 3, axis)
            for mask, axis in ((query_mask, 3), (value_mask, 2), (key_mask, 2))
            if mask is not None
        ]
        if attention_mask is not None:
            masks.append(self._folded_mask(attention_mask, others, queries, keys))
        y, scores = self._attend(q, k, v, masks, use_causal_mask, training, return_attention_scores)
        y = reshape(y, (*others, *queries, 2 * heads * self.value_dim))
        if len(y.shape) > 3:
            y = ops.transpose(y, [self._order.index(axis) for axis in range(len(y.shape))])
        y = self.output_dense(y)
        if len(self._outputs) > 1:
            y = reshape(y, self.compute_output_shape(ops.shape(query)))
        if return_attention_scores:
            return y, reshape(scores, (*others, heads, *queries, *keys))
        return y

    def _folded_mask(self, mask: Tensor, others: Any, queries: Any, keys: Any) -> Tensor:
        """As in Keras, the axes that a mask lacks are the heads, and those just before them."""
        mask, heads_axis = ops.cast(mask, "bool"), -2 * len(queries) - 1
        while len(mask.shape) < len(others) - heads_axis:
            mask = ops.expand_dims(mask, heads_axis)
        if len(mask.shape) == 4:
            return mask
        heads = mask.shape[heads_axis]
        mask = ops.broadcast_to(mask, (*others, heads, *queries, *keys))
        return arrays().reshape(mask, (-1, heads, math.prod(queries), math.prod(keys)))

    def _attend(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        masks: list[Tensor],
        causal: bool,
        training: Any,
        with_scores: bool,
    ) -> tuple[Tensor, Tensor]:
        q, drops = q * math.sqrt(2 / self.key_dim), training and self.dropout
        fused = not (drops or with_scores) and self.key_dim == self.value_dim
        # JAX has no fused kernel for float16 on a CPU.
        fused = fused and (self.compute_dtype != "float16" or bool(self.flash_attention))
        if self.sliding_window or (causal and (masks or not fused)):
            ago = (ops.arange(ops.shape(q)[1])[:, None] - ops.arange(ops.shape(k)[1]))[None, None]
            if causal:
                masks.append(ago >= 0)
            if self.sliding_window:
                masks.append(ops.abs(ago) < self.sliding_window)
        mask = functools.reduce(ops.logical_and, masks) if masks else None
        if fused:
            options = {"is_causal": causal and not masks, "flash_attention": self.flash_attention}
            return ops.dot_product_attention(q, k, v, mask=mask, scale=1.0, **options), None
        logits = ops.einsum("bqhd,bkhd->bhqk", q, k)
        if mask is None:
            scores = ops.softmax(logits)
        else:
            lowest = -3e4 if self.compute_dtype == "float16" else -1e30
            scores = ops.softmax(ops.where(mask, logits, lowest)) * ops.cast(mask, logits.dtype)
        weights = scores
        if drops:
            stays = self._noise.uniform(ops.shape(scores), scores) >= self.dropout
            weights = ops.where(stays, scores * (1 / (1 - self.dropout)), 0)
        return ops.einsum("bhqk,bkhd->bqhd", weights, v), scores

    def compute_output_shape(
        self, query_shape: Any, value_shape: Any = None, key_shape: Any = None
    ) -> Any:
        if not self._outputs:
            return tuple(query_shape)
        return (*query_shape[:-1], *self._outputs[:-1], 2 * self._outputs[-1])

    def compute_output_spec(
        self, query: Tensor, value: Tensor, *unused: Any, **options: Any
    ) -> Any:
        y = keras.KerasTensor(self.compute_output_shape(query.shape), self.compute_dtype)
        if not options.get("return_attention_scores"):
            return y
        (others, queries), (_, keys) = self._sizes(query), self._sizes(value)
        return y, keras.KerasTensor((*others, self.num_heads, *queries, *keys), self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"output_shape": self._outputs or None}
