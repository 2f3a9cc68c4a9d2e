PYTHON ?= python3
BIN := .venv/bin

.PHONY: run install test lint bench

# make run ARGS="/mnt/data --gpus 8"
run: install
	@$(BIN)/feedcheck run $(ARGS)

install: .venv/installed

# Most of the tests' time is spent waiting for slow storage, so two cores have room for three at once.
test: .venv/installed-dev
	$(BIN)/python -m pytest -n 3 --dist loadgroup $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	@touch $@

# The frameworks are 8 GB, which uv installs in a third of pip's time.
.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -e '.[dev]'
	@touch $@ .venv/installed
