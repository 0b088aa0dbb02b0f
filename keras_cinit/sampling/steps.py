"""Parameters whose exp, or softplus, is a log-uniform step size."""

import math

import numpy as np

from keras_cinit.sampling.laws import Law, fill_unit, independent_parts


def log_uniform(least: float, greatest: float, is_softplus: bool) -> Law:
    """Return the law of the parameter. Its two bounds fix it, so it ignores its scale."""

    def fill_part(rng: np.random.Generator, scale: float, out: np.ndarray) -> None:
        fill_unit(rng, out)
        out *= math.log(greatest) - math.log(least)
        out += math.log(least)
        if is_softplus:
            # log(exp(step) - 1), written so that neither a large nor a small step is lost
            step = np.exp(out, dtype=np.float64)
            out[:] = step + np.log(-np.expm1(-step))

    return independent_parts(fill_part)
