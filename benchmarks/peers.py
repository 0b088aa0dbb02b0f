"""The ways that each backend offers to draw a kernel."""

import functools

import keras
from measuring import BACKEND


def from_jax(name, shape, dtype, *arguments):
    """One of JAX's initializers, compiled, as is fastest."""
    import jax

    initializer = jax.jit(getattr(jax.nn.initializers, name)(*arguments), static_argnums=(1, 2))
    return functools.partial(initializer, jax.random.key(0), shape, dtype)


def normal(shape, dtype="float32", parts=2):
    real = {"complex64": "float32", "complex128": "float64"}.get(dtype, dtype)
    whole = {"float32": "complex64", "float64": "complex128"}.get(real) if parts == 2 else None
    both = (parts, *shape)
    found = {"keras.random.normal": lambda: keras.random.normal(both, 0, 0.1, real)}
    native = (shape, whole) if whole else (both, real)
    if BACKEND == "jax":
        found["jax variance_scaling"] = from_jax("variance_scaling", *native, 2, "fan_in", "normal")
    if BACKEND == "torch":
        import torch

        found["torch kaiming_normal_"] = lambda: torch.nn.init.kaiming_normal_(
            torch.empty(native[0], dtype=getattr(torch, native[1]))
        )
    return found
