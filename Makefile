PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN = $(VENV)/bin

# Two processes, each of whose threads must not spin while the other needs the cores.
PYTEST = OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -q -n 2

.PHONY: demo test test-slow lint docs benchmarks

demo: $(VENV)/.examples
	$(BIN)/python examples/compare_builtins.py

test: $(VENV)/.tests
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.tests $(VENV)/.export
	$(PYTEST) -m slow

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.dev
	$(BIN)/sphinx-build -W --keep-going -q docs build/docs

benchmarks: $(VENV)/.tests
	$(BIN)/python benchmarks/run.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra of setup.py.
$(VENV)/.examples $(VENV)/.tests $(VENV)/.export $(VENV)/.dev: $(VENV)/.%: setup.py | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@
