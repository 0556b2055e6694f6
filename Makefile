PYTHON ?= python3

# The conda environment of environment.yml is used when it is active. Otherwise .venv is, and is made first.
ifneq ($(and $(CONDA_PREFIX),$(wildcard $(CONDA_PREFIX)/bin/opdiff)),)
BIN := $(CONDA_PREFIX)/bin
READY :=
else
BIN := .venv/bin
READY := .venv/ready
endif
GPU_PYTHON := $(if $(and $(filter file,$(origin PYTHON)),$(wildcard $(BIN)/opdiff)),$(BIN)/python,$(PYTHON))

.PHONY: help setup reports lab test test-releases test-gpu lint docs benchmarks lock

help:
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1:\2/p' Makefile | awk -F: '{ printf "make %-14s %s\n", $$1, $$2 }'

setup: $(READY) ## Install opdiff, which the other targets do when they need to

reports: $(READY) ## Run the three investigations into reports/ (options go in ARGS="--profile history")
	$(BIN)/opdiff report $(ARGS)

lab: $(READY) ## Open the notebooks in JupyterLab
	JUPYTER_PREFER_ENV_PATH=1 $(BIN)/python -m jupyterlab $(ARGS)

test: $(READY) ## Run the tests, on the releases of the default profile
	$(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

test-releases: $(READY) ## Run the slow tests, and those that need every other release (about 33 GB)
	$(BIN)/python -m pytest -m releases $(ARGS)

# It installs nothing, since a GPU machine may have no package index.
test-gpu: ## Run the tests that need a GPU, in opdiff's environment if there is one, else in PYTHON
	PYTHONPATH=lib$${PYTHONPATH:+:$$PYTHONPATH} $(GPU_PYTHON) -m pytest --confcutdir tests/gpu tests/gpu -rs $(ARGS)

lint: $(READY) ## Run ruff, mypy and import-linter
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY) ## Rewrite the tables that come from the catalogue and the case files
	$(BIN)/python docs/tables.py

benchmarks: $(READY) ## Measure speed and memory against their baselines
	set -e; for name in startup importing compare worker scaling shrink history reports sweep chains released blame locate deployed exported record training; do $(BIN)/python benchmarks/$$name.py; done

lock: $(READY) ## Rewrite requirements.lock from pyproject.toml
	$(BIN)/uv pip compile -q pyproject.toml --all-extras --universal --python $(BIN)/python --python-version 3.11 \
		--no-annotate --no-header -o requirements.lock

.venv/ready: pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("opdiff needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install -q --disable-pip-version-check -r requirements.lock
	.venv/bin/python -m pip install -q --disable-pip-version-check --no-deps -e .
	touch $@
