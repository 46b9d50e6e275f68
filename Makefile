PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet

.PHONY: demo test check bench exhaustive installs oldest

demo: $(VENV)/.package
	$(BIN)/python examples/demo.py

test: check
	$(BIN)/python -m pytest -q -n auto --dist worksteal

check: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# SUITES="casts startup" runs only those.
bench: $(VENV)/.bench
	$(BIN)/python -m bench $(SUITES)

exhaustive: $(VENV)/.package
	$(BIN)/python -m proof

installs: $(VENV)/.test
	$(BIN)/python -m pytest -q tests/release/installs.py

oldest: $(VENV)/.test
	$(PYTHON) -m venv --clear $(VENV)-oldest
	$(BIN)/python tests/release/oldest.py > $(VENV)-oldest/constraints.txt
	$(VENV)-oldest/bin/python -m pip install --quiet -c $(VENV)-oldest/constraints.txt -e ".[test]"
	$(VENV)-oldest/bin/python -m pytest -q -n auto --dist worksteal

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.package: pyproject.toml | $(BIN)/python
	$(INSTALL) -e .
	touch $@

$(VENV)/.test: pyproject.toml | $(BIN)/python
	$(INSTALL) -e ".[test]"
	touch $@

# torch is large, so only the benchmark installs it. Its tests are skipped where it is absent.
$(VENV)/.torch: | $(BIN)/python
	$(INSTALL) torch==2.13.0
	$(INSTALL) torchao==0.18.0
	touch $@

$(VENV)/.bench: $(VENV)/.test $(VENV)/.torch
	touch $@
