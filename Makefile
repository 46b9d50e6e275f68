PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST_PYTHON := 3.10
NEWEST_PYTHON := 3.15

# Python then compiles and keeps the modules that are imported, a small part of those installed.
unexport PYTHONDONTWRITEBYTECODE
# Checks leave the user's cache of compiled code alone.
export TILECAST_CACHE := off
PIP := python -m pip install --quiet --no-compile
PYTEST := python -m pytest -q
IN_PARALLEL := -n auto --dist worksteal

# Quick tests for other versions of Python and NumPy. The first list needs no other library.
SLICE := tests/release/test_other_host.py tests/core/test_rules.py \
	tests/arithmetic/test_operands.py tests/io/test_buffers.py tests/io/test_clean_text.py \
	tests/tiles/test_tile.py
SLICE_WITH_ML_DTYPES := $(SLICE) tests/blocks/test_block_array.py
ON_AARCH64 := tests/release/test_other_host.py tests/core/test_against_exact.py \
	-k "llvm or fingerprints" -n auto

.PHONY: demo test sweeps check bench exhaustive faults families kernels probes installs released
.PHONY: oldest newest oldest-slice newest-slice cann-slice aarch64

demo: $(VENV)/.package
	$(BIN)/python examples/demo.py

test: check
	$(BIN)/$(PYTEST) $(IN_PARALLEL) --sample

sweeps: $(VENV)/.peers newest-slice
	$(BIN)/$(PYTEST) $(IN_PARALLEL) -m sweep

check: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# SUITES="sums first_calls" runs only those.
bench: $(VENV)/.consumers $(VENV)/.peers
	$(BIN)/python -m bench $(SUITES)

exhaustive: $(VENV)/.test
	$(BIN)/python -m proof

# Seeds that no test uses.
faults: $(VENV)/.test
	$(BIN)/python tests/golden/seeded.py 500 2000

# Nothing is tuned on seeds from 1000 up. OPTIONS="attention --only causes" runs a part.
SEEDS ?= 1000 1001
kernels: $(VENV)/.torch
	$(BIN)/python -m bench.kernels $(OPTIONS) --seeds $(SEEDS)

# FAMILIES="llava gemma3" runs only those. FAMILIES=--describe rewrites families.json.
families: $(VENV)/.consumers
	HF_HUB_OFFLINE=1 $(BIN)/python tests/models/family_sweep.py $(FAMILIES)

probes: $(VENV)/.test
	$(BIN)/$(PYTEST) $(IN_PARALLEL) tests/matmul/probe_sweep.py

installs: $(VENV)/.test $(VENV)-oldest/bin/python
	OLDEST_PYTHON=$(abspath $(VENV)-oldest/bin/python) $(BIN)/$(PYTEST) tests/release/installs.py

released: $(VENV)/.test
	$(BIN)/$(PYTEST) $(IN_PARALLEL) tests/release/test_released_*.py

# TESTS="tests/io -k npy" runs only those, in these three targets.
oldest newest: %: $(VENV)-%/.test $(VENV)/fingerprints.json
	$(BESIDE_THIS_HOST) $(VENV)-$*/bin/$(PYTEST) $(IN_PARALLEL) $(TESTS)

aarch64: $(VENV)/.test
	PYTHON=$(BIN)/python tests/release/aarch64.sh $(VENV)-aarch64 $(or $(TESTS),$(ON_AARCH64))

oldest-slice newest-slice: %-slice: $(VENV)-%/.slice $(VENV)/fingerprints.json
	$(BESIDE_THIS_HOST) $(VENV)-$*/bin/$(PYTEST) $(SLICE_WITH_ML_DTYPES)

# A plain `pip install .` where CANN's NumPy is already installed, with nothing to protect it.
.PHONY: cann-install
cann-install: | $(VENV)-cann/bin/python
	$(VENV)-cann/bin/$(PIP) numpy==1.26.4 pytest hypothesis
	$(VENV)-cann/bin/$(PIP) .

cann-slice: cann-install $(VENV)/fingerprints.json
	$(BESIDE_THIS_HOST) $(VENV)-cann/bin/$(PYTEST) tests/release/beside_cann.py $(SLICE)

BESIDE_THIS_HOST := TILECAST_OTHER_HOST=$(abspath $(VENV)/fingerprints.json)
.PHONY: $(VENV)/fingerprints.json
$(VENV)/fingerprints.json: $(VENV)/.test
	PYTHONPATH=tests $(BIN)/python -c "from support.operations import *; print_fingerprints()" > $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.package: pyproject.toml | $(BIN)/python
	$(BIN)/$(PIP) -e .
	touch $@

$(VENV)/.test: pyproject.toml | $(BIN)/python
	$(BIN)/$(PIP) -e ".[test]"
	touch $@

# These are large, so `make test` does not install them. Without them their tests are skipped.
$(VENV)/.torch: | $(VENV)/.test
	$(BIN)/$(PIP) torch==2.13.0
	$(BIN)/$(PIP) torchao==0.18.0
	touch $@

$(VENV)/.consumers: $(VENV)/.torch
	$(BIN)/$(PIP) torch==2.13.0 transformers==5.27.1 compressed-tensors==0.21.0
	touch $@

# Other people's models of matrix units, and NumKong.
$(VENV)/.peers: $(VENV)/.torch
	$(BIN)/$(PIP) torch==2.13.0 mmasim==2.1.1 mmaemu==0.1.0 numkong==7.8.6 threadpoolctl
	touch $@

$(VENV)-oldest/bin/python $(VENV)-cann/bin/python: VERSION := $(OLDEST_PYTHON)
$(VENV)-newest/bin/python: VERSION := $(NEWEST_PYTHON)
$(VENV)-oldest/bin/python $(VENV)-cann/bin/python $(VENV)-newest/bin/python: %/bin/python:
	python=$$(tests/release/find_python.sh $(VERSION) $*-python) && "$$python" -m venv --clear $*

# Every package at the floor that pyproject.toml gives it.
$(VENV)-oldest/pins.txt: pyproject.toml | $(VENV)-oldest/bin/python
	$(@D)/bin/$(PIP) tomli
	$(@D)/bin/python tests/release/requirements.py --oldest > $@

$(VENV)-newest/pins.txt: pyproject.toml | $(VENV)-newest/bin/python
	touch $@

$(VENV)-%/.slice: $(VENV)-%/pins.txt
	$(@D)/bin/$(PIP) --constraint $< -e ".[ml-dtypes]" pytest hypothesis
	touch $@

$(VENV)-%/.test: $(VENV)-%/pins.txt
	$(@D)/bin/$(PIP) --constraint $< -e ".[test]"
	touch $@

.DELETE_ON_ERROR:
