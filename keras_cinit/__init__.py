"""Correct weight initializers for complex-valued networks in Keras 3."""

from keras_cinit import initializers, layers, losses, metrics, ops
from keras_cinit.fans import compute_fans
from keras_cinit.gains import activation_gain
from keras_cinit.initializers.state_spaces import ComplexRing, LogUniformStep, S4DEigenvalues
from keras_cinit.initializers.unitary import ComplexDeltaUnitary, ComplexUnitary
from keras_cinit.initializers.variance_scaling import (
    ComplexRayleigh,
    ComplexVarianceScaling,
    ScaledNormalFanIn,
    ScaledUniformFanIn,
)
from keras_cinit.models.audit import audit
from keras_cinit.models.audit.finding import Finding
from keras_cinit.models.audit.report import Report
from keras_cinit.models.calibrate import calibrate
from keras_cinit.models.changes import Changes
from keras_cinit.models.reinitialize import reinitialize
from keras_cinit.models.repair import repair
from keras_cinit.specs import KernelSpec, LayerSpec

__all__ = [
    "Changes",
    "ComplexDeltaUnitary",
    "ComplexRayleigh",
    "ComplexRing",
    "ComplexUnitary",
    "ComplexVarianceScaling",
    "Finding",
    "KernelSpec",
    "LayerSpec",
    "LogUniformStep",
    "Report",
    "S4DEigenvalues",
    "ScaledNormalFanIn",
    "ScaledUniformFanIn",
    "activation_gain",
    "audit",
    "calibrate",
    "compute_fans",
    "initializers",
    "layers",
    "losses",
    "metrics",
    "ops",
    "reinitialize",
    "repair",
]
