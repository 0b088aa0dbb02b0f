"""The initializers. Each is also available from ``keras_cinit`` itself."""

from keras_cinit.initializers.base import ComplexInitializer
from keras_cinit.initializers.fan_scaled import FanScaledInitializer
from keras_cinit.initializers.state_spaces import ComplexRing, LogUniformStep, S4DEigenvalues
from keras_cinit.initializers.unitary import ComplexDeltaUnitary, ComplexUnitary
from keras_cinit.initializers.variance_scaling import (
    ComplexRayleigh,
    ComplexVarianceScaling,
    ScaledNormalFanIn,
    ScaledUniformFanIn,
)

__all__ = [
    "ComplexDeltaUnitary",
    "ComplexInitializer",
    "ComplexRayleigh",
    "ComplexRing",
    "ComplexUnitary",
    "ComplexVarianceScaling",
    "FanScaledInitializer",
    "LogUniformStep",
    "S4DEigenvalues",
    "ScaledNormalFanIn",
    "ScaledUniformFanIn",
]
