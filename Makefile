PYTHON ?= python3
VENV ?= .venv
CONSTRAINTS ?= -c constraints.txt
BIN = $(VENV)/bin
# Test workers share the cores, so idle threads must sleep and not spin.
PYTEST = OMP_WAIT_POLICY=passive $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test lint test-torch-scatter test-newest gpu-check gpu-wheels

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

# Runs on the host's own Python and the source tree, and installs nothing. DEVICE=cpu is a rehearsal.
DEVICE ?= cuda:0
WHEELS ?= wheels
RESULTS ?= gpu-check.json
gpu-check:
	$(PYTHON) tools/gpu_check.py --device $(DEVICE) --wheels $(WHEELS) --out $(RESULTS)

# The small packages that an offline GPU host may lack. Run it where there is a network.
gpu-wheels:
	$(PYTHON) -m pip download --quiet $(CONSTRAINTS) --dest $(WHEELS) --no-deps --only-binary :all: \
		--python-version 3.12 --platform manylinux2014_x86_64 --platform manylinux_2_28_x86_64 \
		absl-py dm-haiku filelock jmp jraph optax platformdirs safetensors tabulate threadpoolctl tqdm

$(VENV)/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(CONSTRAINTS) --editable ".[dev]"
	touch $@

$(VENV)/torch-scatter: | $(VENV)/.installed
	$(BIN)/pip install --quiet $(CONSTRAINTS) setuptools wheel
	$(BIN)/pip install --no-build-isolation --no-deps --target $@ torch-scatter
