"""What power each kernel needs, given its place in the graph. All three tools share this."""

from keras_cinit.models.planning.rules import Plan
from keras_cinit.models.running.inputs import built_for, shapes
from keras_cinit.models.running.made_up import with_made_up
from keras_cinit.models.structure.graph import Graph
from keras_cinit.models.structure.inventory import Inventory
from keras_cinit.models.structure.tracing import trace


def plan_without_data(inventory: Inventory) -> Plan:
    """Plan for inputs of the shape that the model was built for."""
    if not shapes(built_for(inventory)):
        return Plan(inventory, Graph([], set()))
    return Plan(inventory, with_made_up(inventory, 2, lambda batch: trace(inventory, batch)))
