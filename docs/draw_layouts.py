"""Draws layouts.png: how real tensors hold complex features and kernels."""

from pathlib import Path

import matplotlib.pyplot as plt

COLOURS = {"re": "#9ecae1", "im": "#fdd0a2"}
KERNEL = ["ab", "cd"]


def grid(ax, rows, left=0.0):
    """Draw rows of cells such as ("re", "a")."""
    for y, row in enumerate(rows):
        for x, (part, name) in enumerate(row):
            ax.add_patch(plt.Rectangle((left + x, -y), 1, -1, fc=COLOURS[part], ec="white", lw=2))
            ax.text(left + x + 0.5, -y - 0.5, f"{part} {name}", ha="center", va="center")


def frame(ax, title):
    ax.set(xlim=(-0.8, 5.2), ylim=(-2.1, 0.1), aspect=1)
    ax.set_title(title, fontsize=10)
    ax.axis("off")


figure, axes = plt.subplots(2, 2, figsize=(8, 3.6), layout="constrained")
features, stacked, last, concatenated = axes.flat
grid(features, [[(part, name) for name in "xyz" for part in COLOURS]], -0.8)
frame(features, "Interleaved: the features x, y, z, as 6 real ones")
for n, part in enumerate(COLOURS):
    grid(stacked, [[(part, name) for name in row] for row in KERNEL], 2.4 * n)
frame(stacked, '"stacked": the kernel [[a, b], [c, d]], with the parts first')
for n in range(2):
    grid(last, [[(part, row[n]) for part in COLOURS] for row in KERNEL], 2.2 * n)
frame(last, '"stacked_last": the parts of each weight together')
grid(concatenated, [[(part, name) for part in COLOURS for name in row] for row in KERNEL], 0.2)
frame(concatenated, '"concatenated": real outputs, then imaginary ones')
figure.savefig(Path(__file__).with_name("layouts.png"))
