"""Measuring side by side."""

import ctypes
import gc
import re
import statistics
import time
from pathlib import Path

import keras

BACKEND = keras.config.backend()


def finish(result):
    """Wait for JAX, which computes in the background."""
    if BACKEND == "jax":
        import jax

        jax.block_until_ready(result)
    return result


def medians(functions, seconds=0.3, rounds=3, pause=0.0):
    """Take turns for some seconds and some rounds, after one that warms up and compiles."""
    times = {name: [] for name in functions}
    for function in functions.values():
        finish(function())
    stop = time.perf_counter() + seconds
    while rounds > 0 or time.perf_counter() < stop:
        rounds -= 1
        for name, function in functions.items():
            if pause:
                time.sleep(pause)
            start = time.perf_counter()
            result = finish(function())
            times[name].append(time.perf_counter() - start)
            del result
    return {name: statistics.median(values) for name, values in times.items()}


def report(name, ours, peer_name, peer, goal, unit="ms"):
    """Print one row. The ratio is the peer's figure over ours, so more is better."""
    verdict = "" if goal is None else f"goal {goal:.2f}" + "  SHORT" * (peer / ours < goal)
    figures = f"{ours:9.2f} {unit} | {peer_name:22}{peer:9.2f} {unit}"
    print(f"{name:46}|{figures} |{peer / ours:6.2f}x {verdict}", flush=True)


def compare(name, ours, peers, goal, **options):
    """Report ours against the fastest of the peers."""
    times = medians({"ours": ours, **peers}, **options)
    fastest = min(peers, key=times.get)
    report(name, 1e3 * times["ours"], fastest, 1e3 * times[fastest], goal)


def peak_megabytes(function):
    """How far a call raises the resident memory of this process."""

    def status(field):
        return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024

    gc.collect()
    ctypes.CDLL("libc.so.6").malloc_trim(0)  # or the call could reuse freed pages unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = status("VmRSS")
    result = finish(function())  # noqa: F841  (held while the peak is read)
    return status("VmHWM") - before


def label(shape):
    return "×".join(map(str, shape))
