# The first use of any target makes .venv. ARGS="…" passes flags to the command.
# CleverCSV and CatBoost have no builds for Python 3.15 yet, so 3.14 is used if it is installed.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin
CHECK_VERSION := -c 'import sys; sys.exit(sys.version_info < (3, 14) and sys.argv[1])'

.PHONY: help mnist regress test lint bench ipython

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / {printf "make %-8s %s\n", $$1, $$2}' Makefile

mnist: .venv/has-core ## Train the classic mapnet on MNIST (ARGS="--help" lists the flags)
	@$(BIN)/python -m jaxnn mnist $(ARGS)

regress: .venv/has-core ## Fit the bundled table, or yours: ARGS="my.xlsx --target strength"
ifeq ($(strip $(ARGS)),)
	@$(BIN)/python -m jaxnn regress --recipe classic
	@echo
endif
	@$(BIN)/python -m jaxnn regress $(ARGS)

test: .venv/has-dev ## Run the tests (ARGS="-m slow" runs the few slow ones)
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 -m "not slow" $(ARGS)

lint: .venv/has-dev ## Check style, types, and import order
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python -m mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/has-bench ## Benchmark jaxnn against its peers (ARGS="--help" lists the parts)
	$(BIN)/python -m experiments.bench $(ARGS)

ipython: .venv/has-dev ## Open IPython with jaxnn, MNIST and a mapnet ready
	@$(BIN)/python -m IPython -i experiments/ipython_session.py

# A leftover .venv/installing marks an interrupted install, which is then restarted.
.venv/has-%: pyproject.toml
	@$(PYTHON) $(CHECK_VERSION) "jaxnn needs Python 3.14 or newer: give make PYTHON=python3.14"
	@test ! -x $(BIN)/python || $(BIN)/python $(CHECK_VERSION) "The Python in .venv is too old: delete .venv"
	@echo "Installing the $* packages into .venv; this takes a minute or two." >&2
	@if [ -e .venv/installing ]; then rm -rf .venv; fi
	@mkdir -p .venv && touch .venv/installing
	@$(PYTHON) -m venv .venv
	@$(BIN)/python -m pip install --quiet --editable ".$(if $(filter core,$*),,[$*])" >&2
	@mv .venv/installing $@ && touch $@ .venv/has-core
