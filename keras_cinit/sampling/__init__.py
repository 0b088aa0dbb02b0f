"""The numbers themselves, computed with NumPy on the CPU. Nothing here knows Keras."""
