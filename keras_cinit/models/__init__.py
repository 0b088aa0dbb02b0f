"""The model tools. `structure` reads a model, `planning` decides what each kernel needs."""
