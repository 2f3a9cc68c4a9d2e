PYTHON ?= python3
BIN := .venv/bin

# Tests start hundreds of interpreters, and with this set each would compile feedcheck anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run install test test-slow test-gpu coverage lint bench reference

# make run ARGS="/mnt/data --gpus 8"
run: install
	@$(BIN)/feedcheck run $(ARGS)

install: .venv/installed

# Most of the tests' time is spent waiting for slow storage, so two cores have room for three at once.
THREE_AT_ONCE := -n 3 --dist loadgroup
test: .venv/installed-dev
	$(BIN)/python -m pytest $(THREE_AT_ONCE) $(ARGS)

coverage: .venv/installed-dev
	tests/rigs/with-coverage $(BIN)/python $(THREE_AT_ONCE) $(ARGS)

# The NFS guest keeps one core busy, and the other tests take turns on the second.
test-slow: .venv/installed-dev
	$(BIN)/python -m pytest -m slow -n 2 --dist loadgroup $(ARGS)

# It installs nothing, so that it takes the frameworks that are there: those of .venv if make has made one, or PYTHON's.
GPU_PYTHON := $(if $(and $(filter file,$(origin PYTHON)),$(wildcard .venv/installed)),$(BIN)/python,$(PYTHON))
test-gpu:
	@$(GPU_PYTHON) -c 'import feedcheck.api.calls, hypothesis, pytest' 2>/dev/null || \
		{ echo "First run: $(GPU_PYTHON) -m pip install -e . pytest hypothesis, with a framework from docs/install.md"; exit 2; }
	FEEDCHECK_REQUIRE_GPU=1 PYTHONPATH="$(CURDIR)$${PYTHONPATH:+:$$PYTHONPATH}" timeout --foreground --signal INT --kill-after 15 450 \
		$(GPU_PYTHON) -m pytest tests/devices/test_cuda.py --verbose --capture no --tb short $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

reference: install
	$(BIN)/python -m docs.reference.generate

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

# A .venv whose first install failed is made anew, since PYTHON may now be another. Any other .venv is kept.
define environment
	@test -e .venv/installed || $(PYTHON) -c 'import sys; sys.version_info < (3, 10) and sys.exit("feedcheck needs Python 3.10 or later. Name one, as in: make PYTHON=python3.12")'
	@if [ ! -e .venv ] || [ -e .venv/unfinished ]; then $(PYTHON) -m venv --clear .venv; status=$$?; touch .venv/unfinished; exit $$status; fi
endef

.venv/installed: pyproject.toml $(wildcard feedcheck/io/*.[ch])
	$(environment)
	$(BIN)/python -m pip install --quiet -e .
	@rm -f .venv/unfinished && touch $@

# The frameworks are 8 GB, which uv installs in a third of pip's time.
.venv/installed-dev: pyproject.toml $(wildcard feedcheck/io/*.[ch])
	$(environment)
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --reinstall-package feedcheck -e '.[dev]'
	@rm -f .venv/unfinished && touch $@ .venv/installed
