PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint docs benchmarks

demo: $(VENV)/.examples
	$(BIN)/python examples/compare_builtins.py

test: $(VENV)/.tests
	$(BIN)/python -m pytest -q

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
$(VENV)/.examples $(VENV)/.tests $(VENV)/.dev: $(VENV)/.%: setup.py | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@
