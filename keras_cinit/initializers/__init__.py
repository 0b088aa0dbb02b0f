"""The initializers. Each is also available from ``keras_cinit`` itself."""

from keras_cinit.initializers.base import ComplexInitializer
from keras_cinit.initializers.fan_scaled import FanScaledInitializer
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
    "ComplexUnitary",
    "ComplexVarianceScaling",
    "FanScaledInitializer",
    "ScaledNormalFanIn",
    "ScaledUniformFanIn",
]
