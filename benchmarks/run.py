"""Time each feature beside its peers, on each backend, and print the tables.

Every suite runs in a process of its own. Memory is measured on Linux only.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

BACKENDS = [name for name in ("tensorflow", "jax", "torch") if importlib.util.find_spec(name)]
SUITES = [
    "first_run",
    "state_spaces",
    "kernels",
    "laws",
    "unitary",
    "training",
    "layers",
    "sequences",
    "signals",
    "steps",
    "models",
    "tools",
    "memory",
    "sharding",
]
ENVIRONMENTS = {
    "sharding": {"XLA_FLAGS": "--xla_force_host_platform_device_count=4"},
    # Freed memory must go back to the system at once, or it would hide the next peak.
    "memory": {"MALLOC_MMAP_THRESHOLD_": "65536"},
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=BACKENDS)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=SUITES)
    arguments = parser.parse_args()
    for suite in arguments.suites:
        for backend in arguments.backends:
            if suite == "sharding" and backend != "jax":
                continue
            print(f"\n{suite} on {backend}", flush=True)
            environment = {"KERAS_BACKEND": backend, "TF_CPP_MIN_LOG_LEVEL": "3"}
            subprocess.run(
                [sys.executable, Path(__file__).with_name(f"{suite}.py")],
                env=os.environ | environment | ENVIRONMENTS.get(suite, {}),
                check=True,
            )
