"""Notices channels first where the last axis was taken for the interleaved one by default.

Taking the wrong axis pairs neighbouring positions as re and im, and no shape shows it. So the
interleaved axis is followed from the layer that put it elsewhere: backwards through the graph of
a Functional model, and forwards from layer to layer for tensors that have values. A bare
operation on those, such as `x + y`, leaves no trace, so its result is known by its shape.
"""

import math
import threading
import weakref
from typing import Any

import keras

from keras_cinit.backend import Tensor, graphs, names
from keras_cinit.backend.kernels import is_compiling
from keras_cinit.checks import DataError


class _Assumed(int):
    """An integer that the user did not write."""


#: The default ``axis``. It equals -1, but its receiver can tell that nobody chose it.
LAST: int = _Assumed(-1)
#: What to do about it, for all that has an ``axis`` argument, and for all that has none.
GIVE_AN_AXIS = "Give it `axis=1` for channels first, or `axis=-1`."
MOVE_THE_AXIS = (
    "Move the channels to the end first, with `Permute` or `Flatten(data_format='channels_first')`."
)

_TRANSPOSITIONS = ("Permute", "Transpose", "Moveaxis", "Swapaxes", "Einsum", "Rot90")
# By their ids, the living tensors whose features are not last, and the step that made them so.
_sources: dict[int, str] = {}
_has_seen_one = False
# While a model runs, `shapes` has the same for the shapes of those tensors.
in_this_call = threading.local()


def check(user: str, x: Tensor, advice: str = GIVE_AN_AXIS, by_setting: bool = True) -> None:
    """Refuse to assume the last axis of ``x`` where there are signs of channels first."""
    if (source := _source_of(x)) is not None:
        reason = f"{source!r} before it does not have its features last"
    elif by_setting and _rank(x) > 2 and keras.config.image_data_format() == "channels_first":
        reason = "Keras's image data format is 'channels_first'"
    else:
        return
    raise DataError(
        f"{user} cannot tell which axis is interleaved: its default is the last, but {reason}. "
        f"{advice} Received: shape={tuple(x.shape)}"
    )


def remember(y: Tensor, source: str) -> None:
    """Note that the features of a tensor with values are not last."""
    global _has_seen_one
    if not is_compiling() and keras.ops.is_tensor(y) and id(y) not in _sources:
        _has_seen_one, _sources[id(y)] = True, source
        weakref.finalize(y, _sources.pop, id(y), None)
        # If another axis has the size of the features, a transposition could give this shape too.
        shapes, shape = getattr(in_this_call, "shapes", None), tuple(y.shape)[1:]
        if shapes is not None and len(shape) > 1 and shape[0] not in shape[1:]:
            shapes.setdefault(shape, source)


def follow(layer: keras.Layer, inputs: Any, outputs: Any) -> None:
    """After any layer's call, remember the outputs whose features are not last."""
    if is_compiling() or not (_has_seen_one or _chosen_axis(layer) not in (None, -1)):
        return
    results = [y for y in keras.tree.flatten(outputs) if keras.ops.is_tensor(y)]
    if isinstance(layer, keras.Model):
        # Its graph also shows the way through bare operations, such as the `+` of a shortcut.
        for y, symbolic in zip(results, getattr(layer, "outputs", None) or (), strict=False):
            if (source := _source_of(symbolic)) is not None:
                remember(y, source)
        return
    given = [x for x in keras.tree.flatten(inputs) if _remembered(x)]
    for y in results[:1]:
        if (is_elsewhere := _puts_features_elsewhere(layer, y)) is None:
            for x in given:
                if _keeps_the_axis(layer, x, y):
                    remember(y, _remembered(x) or layer.name)
        elif is_elsewhere and (given or _chosen_axis(layer) is not None):
            remember(y, layer.name)


def _source_of(x: Tensor) -> str | None:
    """Return the name of an earlier step that shows the features of ``x`` not to be last."""
    if not isinstance(x, keras.KerasTensor):
        return None if is_compiling() else _remembered(x)
    try:
        return _search(x)[0]
    except names.KerasChangedError as error:
        names.report(error, "A missing `axis=1` may go unnoticed in a Functional model.")
        return None


def _remembered(x: Any) -> str | None:
    shapes = getattr(in_this_call, "shapes", None)
    alike = shapes.get(tuple(x.shape)[1:]) if shapes and keras.ops.is_tensor(x) else None
    return _sources.get(id(x), alike)


def _search(x: keras.KerasTensor) -> tuple[str | None, bool]:
    """Go back from ``x``. Return the source, if any, and whether the way led to an ``Input``."""
    waiting, seen, reaches_an_input = [x], {id(x)}, False
    while waiting:
        y = waiting.pop()
        if (origin := graphs.origin(y)) is None:
            continue
        step, args, kwargs, outputs = origin
        reaches_an_input |= isinstance(step, keras.layers.InputLayer)
        if inner := isinstance(step, keras.Model) and getattr(step, "outputs", None):
            source, leads_on = _search(inner[[id(each) for each in outputs].index(id(y))])
        elif (is_elsewhere := _puts_features_elsewhere(step, y)) is not None:
            source, leads_on = step.name if is_elsewhere else None, False
        else:
            source, leads_on = None, True
        if source is not None:
            return source, False
        for given in keras.tree.flatten((args, kwargs)) if leads_on else ():
            is_new = isinstance(given, keras.KerasTensor) and id(given) not in seen
            if is_new and given.dtype != "bool" and _keeps_the_axis(step, given, y):
                seen.add(id(given))
                waiting.append(given)
    return None, reaches_an_input


def _rank(x: Any) -> int:
    return len(getattr(x, "shape", ()))


def _chosen_axis(step: Any) -> int | None:
    return getattr(step, "chosen_axis", None)


def _puts_features_elsewhere(step: Any, y: Tensor) -> bool | None:
    """Whether the features of a step's result are not last, or None if the step does not say."""
    if (axis := _chosen_axis(step)) is not None:
        return _rank(y) > 2 and axis not in (-1, _rank(y) - 1)
    if (layout := getattr(step, "data_format", None)) == "channels_first":
        return _rank(y) > 2
    return None if layout is None or isinstance(step, keras.layers.Flatten) else False


def _keeps_the_axis(step: Any, x: Tensor, y: Tensor) -> bool:
    """Whether features that were on axis 1 of ``x`` are still not last in ``y``."""
    before, after = tuple(x.shape)[1:], tuple(y.shape)[1:]
    if not before or not after or type(step).__name__ in _TRANSPOSITIONS:
        return False
    is_known = graphs.is_a_stock_layer(step) or not isinstance(step, keras.Layer)
    if not (is_known or hasattr(step, "chosen_axis") or getattr(step, "outputs", None)):
        # The user's code may transpose, which only the sizes can rule out.
        return len(after) > 1 and before[0] == after[0] and before[0] not in before[1:]
    if len(after) > 1:
        return len(before) > 1 and (before[0] == after[0] or before[1:] == after[1:])
    if len(before) == 1:  # flattened already
        return before == after and not getattr(step, "weights", None)
    is_flattened = None not in before and math.prod(before) == after[0]
    return is_flattened and after[0] != before[0]
