"""How fast transformers learn from the local start, and from Keras's, GPT-2's and the mimetic.

Each run has its own full schedule of Adam. A start's rate is the best of three on the first seed,
or of more until a worse one lies on each side. Its figure is the mean over three seeds at that
rate. No figure here depends on the clock.
"""

import argparse
import contextlib
import functools
import io
import statistics
from pathlib import Path

import numpy as np
import transformer_tasks as tasks
from keras import layers
from transformer_tasks import transformer

import keras_cinit as kc


def attentions(model):
    return [layer for layer in model.layers if isinstance(layer, layers.MultiHeadAttention)]


def gpt_2(model, rng):
    """A deviation of 0.02, and that over the root of the number of branches at their ends."""
    branches = 2 * len(attentions(model))
    for weight in model.weights:
        if weight.name in ("kernel", "embeddings"):
            narrows = weight.name == "kernel" and weight.shape[0] == 2 * weight.shape[-1]
            is_an_end = narrows or "attention_output" in weight.path
            weight.assign(rng.normal(0, 0.02 / branches ** (is_an_end / 2), weight.shape))


def mimetic(model, rng):
    """Trockman and Kolter 2023: QKᵀ near I, VO near -I, and sinusoids as strong as the tokens."""
    table = model.get_layer("positions").table.embeddings
    length, width = table.shape
    angles = np.arange(length)[:, None] / 1e4 ** np.linspace(0, 1, width // 2, endpoint=False)
    table.assign(np.exp(1j * angles).view(float))
    for layer in model.layers:
        if isinstance(layer, layers.Embedding):
            layer.embeddings.assign(rng.normal(0, 0.5**0.5, layer.embeddings.shape))

    def factors(noise, diagonal, rank):
        product = noise * rng.normal(0, width**-0.5, (width, width)) + diagonal * np.eye(width)
        u, s, vt = np.linalg.svd(product)
        return u[:, :rank] * s[:rank] ** 0.5, vt[:rank].T * s[:rank] ** 0.5

    for layer in attentions(model):
        queries, keys = zip(*(factors(0.7, 0.7, 32) for _ in range(layer.num_heads)), strict=True)
        layer.query_dense.kernel.assign(np.stack(queries, 1))
        layer.key_dense.kernel.assign(np.stack(keys, 1))
        values, outputs = factors(0.4, -0.4, width)
        layer.value_dense.kernel.assign(values.reshape(width, -1, 32))
        layer.output_dense.kernel.assign(outputs.T.reshape(-1, 32, width))


STARTS = {
    "Keras": lambda model, rng: None,
    "GPT-2": gpt_2,
    "mimetic": mimetic,
    "local": lambda model, rng: kc.reinitialize(model, scheme="local", seed=rng.integers(2**30)),
}
# For each start, the rate at which the search begins. It goes on by halving and doubling.
TEXT = {"Keras": 4e-3, "GPT-2": 4e-3, "mimetic": 12e-3, "local": 12e-3}
IMAGES = dict.fromkeys(STARTS, 2e-3)
OTHERS = {"Keras": 2e-3, "local": 2e-3}
LARGE = {"width": 128, "depth": 8}


def halved(rates):
    return {start: rate / 2 for start, rate in rates.items() if start != "GPT-2"}


# name: the task, its steps, the rates, and the shorter runs of the local start
CASES = {
    "text": (tasks.text, 1200, TEXT, [400, 300, 600, 800]),
    "images": (tasks.images, 900, IMAGES, [300, 225, 450, 600]),
    "reversing": (tasks.reversing, 300, OTHERS, []),
    "recalling": (tasks.recalling, 300, OTHERS, []),
    "sets": (tasks.sets, 300, OTHERS, []),
    "speech": (tasks.speech, 300, OTHERS, []),
}
# These cost too much for more than one seed, at one rate.
SINGLE_RUNS = {
    "text-post-norm": (functools.partial(tasks.text, norm_first=False), 400, halved(TEXT)),
    "text-large": (functools.partial(tasks.text, **LARGE), 400, halved(TEXT)),
    "images-large": (functools.partial(tasks.images, **LARGE), 300, halved(IMAGES)),
    "text-long": (tasks.text, 4800, halved(TEXT)),
}


def run(task, start, steps, rate, seed):
    with contextlib.redirect_stdout(io.StringIO()):  # the progress bar
        kc.reinitialize(task.model, scheme="reset", seed=seed)
        STARTS[start](task.model, np.random.default_rng(seed))
    for _ in transformer.train(task.model, task.batches(seed), steps, rate):
        pass
    return task.model.evaluate(*task.test, batch_size=100, verbose=0, return_dict=True)


def report(task, start, steps, rate, search=False, seeds=3):
    """Print a row, and return its rate."""

    def badness(rate):  # Equal accuracies are told apart by their losses.
        return -first[rate]["accuracy"] * (task.measure == "accuracy"), first[rate]["loss"]

    first = {}
    while untried := ({rate / 2, rate, 2 * rate} if search else {rate}) - set(first):
        first |= {rate: run(task, start, steps, rate, 0) for rate in untried}
        rate = min(first, key=badness)
    runs = [first[rate], *(run(task, start, steps, rate, seed) for seed in range(1, seeds))]
    results = [result[task.measure] for result in runs]
    each = ", ".join(f"{result:.3f}" for result in results)
    tried = ", ".join(f"{rate:g}: {first[rate][task.measure]:.3f}" for rate in sorted(first))
    mean = statistics.mean(results)
    print(f"  {start:8} {steps:5} steps  {mean:.3f} ({each}) at {rate:g}, of {tried}", flush=True)
    return rate


def main(name, arguments):
    make, steps, middles, *shorter = (CASES | SINGLE_RUNS)[name]
    task = make(arguments)
    print(f"{name}: test {task.measure}", flush=True)
    for start, rate in middles.items():
        if start not in arguments.starts:
            continue
        if name in SINGLE_RUNS:
            report(task, start, steps, rate, seeds=1)
            continue
        # A short run of the local start chooses the rate for all of its others.
        first, *others = [*shorter[0], steps] if start == "local" else [steps]
        rate = report(task, start, first, rate, search=True)
        for length in others:
            report(task, start, length, rate)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=[*CASES, *SINGLE_RUNS])
    parser.add_argument("--starts", nargs="+", choices=STARTS, default=list(STARTS))
    parser.add_argument("--images", type=Path, help="CIFAR-10: a tar of PART/CLASS/*.jpg")
    parser.add_argument("--digits", type=Path, help="the spoken digits: a folder or a zip")
    arguments = parser.parse_args()
    for name in arguments.cases or [*CASES, *SINGLE_RUNS]:
        needs = {"images": "images", "speech": "digits"}.get(name.partition("-")[0])
        if needs and getattr(arguments, needs) is None:
            print(f"{name}: left out, since it needs --{needs}")
        else:
            main(name, arguments)
