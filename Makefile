PYTHON ?= python3
VENV ?= .venv
CONSTRAINTS ?= -c constraints.txt
BIN = $(VENV)/bin
# Test workers share the cores, so idle threads must sleep and not spin.
PYTEST = OMP_WAIT_POLICY=passive $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test lint test-torch-scatter test-newest

demo: $(VENV)/.installed
	$(BIN)/python examples/demo.py

test: lint
	$(PYTEST)

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# torch-scatter is built from source, which needs a C++ compiler, and is kept out of the environment.
test-torch-scatter: $(VENV)/.installed $(VENV)/torch-scatter
	PYTHONPATH=$(VENV)/torch-scatter $(BIN)/python -c "import torch_scatter"
	PYTHONPATH=$(VENV)/torch-scatter $(BIN)/pytest -q tests/backends/test_torch_scatter.py
	PYTHONPATH=$(VENV)/torch-scatter $(BIN)/isthmus conform pyg

# All the tests on the newest release of every dependency. Name a Python of 3.12 or later.
NEWEST_PYTHON ?= python3.13
test-newest:
	$(MAKE) .venv-newest/.installed VENV=.venv-newest PYTHON=$(NEWEST_PYTHON) CONSTRAINTS=--upgrade
	$(subst $(BIN),.venv-newest/bin,$(PYTEST))

$(VENV)/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(CONSTRAINTS) --editable ".[dev]"
	touch $@

$(VENV)/torch-scatter: | $(VENV)/.installed
	$(BIN)/pip install --quiet $(CONSTRAINTS) setuptools wheel
	$(BIN)/pip install --no-build-isolation --no-deps --target $@ torch-scatter
