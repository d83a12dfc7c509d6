PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --constraint constraints.txt --editable
BUILD_INPUTS := pyproject.toml setup.py constraints.txt $(wildcard native/*)

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/bioseqlm demo --force

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: $(BUILD_INPUTS) | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/installed-dev: $(BUILD_INPUTS) | $(BIN)/pip
	$(INSTALL) '.[dev]'
	touch $@ .venv/installed
