"""What power each kernel needs, given its place in the graph. All three tools share this."""

from contextlib import suppress
from typing import Any

import keras
import numpy as np

from keras_cinit.models.planning.rules import Plan
from keras_cinit.models.running import data
from keras_cinit.models.running.inputs import graph_inputs, with_batch
from keras_cinit.models.structure.graph import Graph
from keras_cinit.models.structure.inventory import Inventory
from keras_cinit.models.structure.tracing import trace


def plan_without_data(inventory: Inventory) -> Plan:
    """Plan for inputs of the shape that the model was built for."""
    batch = data.made_up(inventory, limit=2)
    if batch is None:
        return Plan(inventory, Graph([], set()))
    try:
        graph = with_batch(inventory, batch, lambda batch: trace(inventory, batch))
    except Exception as error:
        graph = _on_indices(inventory, batch, error)
    return Plan(inventory, graph)


def _on_indices(inventory: Inventory, batch: Any, error: Exception) -> Graph:
    """Keras remembers no dtype for a subclassed model, which may refuse floats."""
    if graph_inputs(inventory.model) is None:
        indices = keras.tree.map_structure(lambda x: np.ones(x.shape, "int32"), batch)
        with suppress(Exception):
            return with_batch(inventory, indices, lambda batch: trace(inventory, batch))
    error.add_note(
        "The model was called on made-up input, to see how its layers connect. If it cannot "
        "take that, pass an initializer to `reinitialize`, or use `calibrate(model, x)`."
    )
    raise error
