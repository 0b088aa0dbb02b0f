"""Whether the zoo's models train as well after a repair as from Keras's own start.

Each figure is the test loss after 150 steps of 32, as the mean of three seeds at the best of three
decaying rates of Adam. Lower is better. No figure here depends on the clock.
"""

import sys
from pathlib import Path

import keras
import numpy as np

import keras_cinit as kc

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from zoo import ZOO

STEPS, RATES = 150, (1e-3, 3e-3, 1e-2)
REPAIRS = {
    "Keras's own": lambda model, x, seed: None,
    "reinitialize": lambda model, x, seed: kc.reinitialize(model, seed=seed),
    "calibrate": lambda model, x, seed: kc.calibrate(model, x),
}


def test_losses(entry, model, repair, seed):
    rng = np.random.default_rng(seed)
    (x, y), test = entry.data(rng, 32 * STEPS), entry.data(rng, 1000)
    kc.reinitialize(model, scheme="reset", seed=seed)
    repair(model, x, seed)
    start = model.get_weights()
    for rate in RATES:
        model.set_weights(start)
        for variable in model.optimizer.variables:
            variable.assign(np.zeros(variable.shape))
        for step in range(STEPS):
            if step % 15 == 0:  # At a constant rate the loss jumps about.
                model.optimizer.learning_rate = rate * (1 - step / STEPS)
            model.train_on_batch(*keras.tree.map_structure(lambda a, n=step: a[n::STEPS], (x, y)))
        model.reset_metrics()
        yield model.test_on_batch(*test)


print(f"{'':30}" + "".join(f"{name:>22}" for name in REPAIRS))
for name in sys.argv[1:] or ZOO:
    entry = ZOO[name]
    model = entry.build()
    model.compile(keras.optimizers.Adam(), entry.loss)
    print(f"{name:30}", end="")
    for repair in REPAIRS.values():
        losses = np.array([list(test_losses(entry, model, repair, seed)) for seed in range(3)])
        best = losses[:, losses.mean(axis=0).argmin()]
        print(f"{best.mean():13.3f} +- {best.std(ddof=1):.3f}", end="", flush=True)
    print()
