"""What power each kernel needs, given its place in the graph. All three tools share this."""

from keras_cinit.models.planning.rules import Plan
from keras_cinit.models.running import data
from keras_cinit.models.running.inputs import with_batch
from keras_cinit.models.structure.graph import Graph
from keras_cinit.models.structure.inventory import Inventory
from keras_cinit.models.structure.tracing import trace


def plan_without_data(inventory: Inventory) -> Plan:
    """Plan for inputs of the shape that the model was built for."""
    batch = data.made_up(inventory, limit=2)
    if batch is None:
        return Plan(inventory, Graph([], set()))
    return Plan(inventory, with_batch(inventory, batch, lambda batch: trace(inventory, batch)))
