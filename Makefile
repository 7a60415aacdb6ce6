# Needs only Python 3.11 or newer. Everything is installed into .venv, at the versions in requirements.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python

.PHONY: help demo test lint install bench bench-peers bench-models chaos simulate fuzz requirements

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-14s%s\n", $$1, $$2 }' Makefile

demo: .venv/.core ## Run the research demo
	$(BIN)/waystate demo research $(ARGS)

test: lint ## Lint, then run the tests; those that lack a server are skipped (.ci/install gets the servers)
	$(BIN)/pytest -n auto --dist worksteal $(ARGS)

lint: install ## Check style, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src/waystate
	$(BIN)/lint-imports

install: .venv/.all ## Install waystate with its extras and the development tools

bench: install ## Run the benchmarks, or some of them: make bench ARGS=bag
	$(BIN)/python -m benchmarks $(ARGS)

bench-peers: install ## Compare speed with other libraries
	$(BIN)/python -m benchmarks.peers $(ARGS)

bench-models: install ## Measure a real model inside a workflow
	$(BIN)/python -m benchmarks.models $(ARGS)

chaos: install ## Kill workers at random and check that nothing is lost
	$(BIN)/python -m tests.chaos $(ARGS)

simulate: install ## Run the engine on 14,000 seeded schedules; ARGS=0:500 takes fewer, and ARGS=7 traces one
	$(BIN)/python -m tests.simulation $(ARGS)

fuzz: install ## Fuzz the parsers, for three minutes each
	$(INSTALL) 'atheris>=3'
	nice $(BIN)/python -m tests.fuzz $(ARGS)

requirements: $(BIN)/uv ## Pin what pyproject.toml asks for; ARGS=--upgrade takes newer versions
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-annotate --custom-compile-command "make requirements" --output-file requirements.txt $(ARGS)

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=...")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv==0.13.15

.venv/.core: pyproject.toml requirements.txt | $(BIN)/uv
	$(INSTALL) --constraint requirements.txt --editable .
	@touch $@

.venv/.all: pyproject.toml requirements.txt | $(BIN)/uv
	$(INSTALL) --requirement requirements.txt --editable .
	@touch $@
