"""Run the headline against an installed copy of the package."""

import importlib.resources

import keras
import numpy as np

from keras_cinit import ComplexRayleigh

layer = keras.layers.Dense(500, kernel_initializer=ComplexRayleigh("he"))
keras.Sequential([keras.Input((100,)), layer]).save("model.keras")
kernel = keras.saving.load_model("model.keras").get_weights()[0]
np.testing.assert_array_equal(kernel, layer.get_weights()[0])
np.testing.assert_allclose(kernel.std(), 0.1, rtol=0.02)

package = importlib.resources.files("keras_cinit")
assert "site-packages" in str(package)
assert (package / "py.typed").is_file()
print("The installed package works.")
