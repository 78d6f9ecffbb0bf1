PYTHON ?= python3
BIN := .venv/bin
PARALLEL := -n 2 --dist worksteal -q

.PHONY: demo test validate lowest lint docs setup

demo: setup
	$(BIN)/limen run demo

test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest $(PARALLEL) -m "not validate"

validate: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest $(PARALLEL) -m validate

# The tests on the oldest version of each package that pyproject.toml allows.
lowest:
	$(PYTHON) -m venv --clear .venv-lowest
	sed -nE 's/^    "([A-Za-z0-9._-]+)(\[.*\])?>=([0-9.]+).*/\1==\3/p' pyproject.toml | grep -v '^pytest' > .venv-lowest/bounds.txt
	.venv-lowest/bin/pip install -c .venv-lowest/bounds.txt -e '.[dev]'
	OMP_NUM_THREADS=1 .venv-lowest/bin/pytest $(PARALLEL) -m "not validate"

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: setup
	$(BIN)/python -m docs.build

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info[:2] <= (3, 13) or sys.exit("LIMEN needs Python 3.11 to 3.13. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -c constraints.txt -e '.[dev]'
	touch $@
