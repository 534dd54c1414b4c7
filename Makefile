# Each target installs what it needs into .venv, and the servers that tests start into .tools. None needs root.
PYTHON ?= python3
BIN := .venv/bin
# A strict editable install maps the four source folders into one package. It must be repeated when a file is added.
INSTALL := $(BIN)/pip install --quiet --config-settings editable_mode=strict --editable

.PHONY: demo test test-core lint dev

demo: $(BIN)/pip
	$(INSTALL) .
	$(BIN)/ctxbudget demo

test: dev
	tests/install-tools.sh
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test-core: $(BIN)/pip
	$(INSTALL) '.[core-tests]'
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 tests/core

lint: $(BIN)/pip
	$(INSTALL) '.[lint]'
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy --strict -p ctxbudget

dev: $(BIN)/pip
	$(INSTALL) '.[dev]'

$(BIN)/pip:
	$(PYTHON) -m venv .venv
