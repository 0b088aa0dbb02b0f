"""Random numbers on the host. Nothing here knows Keras."""
