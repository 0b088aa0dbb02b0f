"""What a model is made of: its kernels, and one graph of its layers and operations."""
