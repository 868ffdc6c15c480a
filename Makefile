PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: help install demo test test-all lint format bench benchmarks constraints

help:  ## List these chores
	@grep -E '^[a-z-]+:.*##' Makefile | awk -F ':.*## ' '{printf "  make %-12s %s\n", $$1, $$2}'

install: $(INSTALLED)  ## Make .venv, with the tested version of every dependency

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install  ## Find and time the transitions of alanine dipeptide (about five minutes on two cores)
	$(BIN)/tsdar run examples/alanine-dipeptide/campaign.toml

test: install  ## Run the tests
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-all: install  ## Run the tests, with every real input through the command line and REST
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m ""

lint: install  ## Run ruff, mypy and import-linter
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install  ## Format the code
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format

benchmarks: install  ## List the long benchmarks, each with its command
	@grep -h "^Usage: " benchmarks/*.py | cut -c8-

bench: install  ## Measure every speed that has a target, beside its baseline (under 20 minutes)
	$(BIN)/python -m benchmarks.speed

constraints:  ## Record the versions in .venv as the tested ones
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt
