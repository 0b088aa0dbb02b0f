"""The rest of the Keras adapter: what its bare operations and merging layers do with signals."""

import keras

from keras_cinit import activations
from keras_cinit.models.structure.graph import NodeRole
from keras_cinit.models.structure.keras_layers import is_stock

_MOVING = """
    AdaptiveAveragePool AdaptiveMaxPool Amax Average AveragePool BroadcastTo Concatenate
    ConvertToTensor Copy DepthToSpace ExpandDims ExtractPatches Flip GetItem Hstack Max MaxPool
    Mean Moveaxis Pad Ravel Repeat Reshape Resize Roll Slice SpaceToDepth Split Squeeze Stack
    StopGradient Swapaxes Take TakeAlongAxis Tile Transpose Unstack Vstack
""".split()
# Their booleans count as signals, since `where(x > 0, x, 0)` is an activation like any other.
COMPARISONS = ("Greater", "GreaterEqual", "Less", "LessEqual")
_ROLES: dict[str, NodeRole] = {
    **dict.fromkeys(_MOVING, "passthrough"),
    **dict.fromkeys(["BatchNorm", "LayerNorm", "Normalize", "RMSNorm"], "normalization"),
    **dict.fromkeys(["Attend", "DotProductAttention"], "attention"),
    **dict.fromkeys(COMPARISONS, "activation"),
    **dict.fromkeys(["Cast", "Where"], "scale"),
}
# With a constant as their other operand, these are judged by what they do.
_ROLES_OF_TWO_SIGNALS: dict[str, NodeRole] = {
    **dict.fromkeys(["Add", "Subtract"], "sum"),
    **dict.fromkeys(["Multiply", "Divide", "TrueDivide", "DivideNoNan"], "product"),
    **dict.fromkeys(["Maximum", "Minimum", "Where", *COMPARISONS], "product"),
}


def role_of(operation: keras.Operation, signals: int) -> NodeRole | None:
    """Return the role of an operation that takes this many signals, if Keras's name tells it."""
    if activations.mixes_features(operation) and signals == 1:
        return "softmax"
    name = type(operation).__name__
    if getattr(operation, "function", None) == "multiply" and signals == 2:  # our complex product
        return "product"
    if name != "Attend" and not is_stock(operation):
        return None
    if getattr(operation, "normalize", False):  # a Dot layer that gives cosines
        return "normalization"
    return (_ROLES_OF_TWO_SIGNALS.get(name) if signals > 1 else None) or _ROLES.get(name)


def can_be_opened(layer: keras.Operation) -> bool:
    """Keras's layers compute with the backend's own functions, unless they wrap a user's."""
    is_built_in = type(layer).__module__.startswith("keras.src.layers.")
    return not is_built_in or isinstance(layer, keras.layers.Lambda)


def function_of(operation: keras.Operation) -> object:
    """The function inside an `Activation` layer, which has the better name, or the operation."""
    return operation.activation if isinstance(operation, keras.layers.Activation) else operation
