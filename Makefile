PYTHON ?= $(shell cat .python-version)
BIN := .venv/bin
# uv finds that Python or fetches it. Where uv itself is missing, any Python can install it.
UV := $(or $(shell command -v uv),.uv/bin/uv)
# The install compiles nothing, so the tests must cache the bytecode of what they import.
PYTEST := PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-fast lint install gpu

demo: .venv/.installed
	$(BIN)/adx train

test: .venv/.installed-dev
	$(PYTEST)

test-fast: .venv/.installed-dev
	$(PYTEST) -m "not integration"

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/.installed

# Installs nothing: it takes any Python that has a CUDA build of torch, and torchvision, numpy,
# scipy, safetensors and pytest.
gpu: PYTHON = python3
gpu:
	$(PYTHON) -c "import torch; assert torch.cuda.is_available(), 'torch finds no CUDA device'"
	$(PYTHON) -m pytest tests/training tests/methods/graz/test_training.py tests/methods/jal/test_training.py -k cuda
	$(PYTHON) -m scripts.benchmark --device cuda --profile

.uv/bin/uv:
	python3 -m venv .uv
	.uv/bin/python -m pip install --quiet uv

$(BIN)/python: | $(UV)
	$(UV) venv --quiet --python $(PYTHON) .venv

.venv/.installed: pyproject.toml | $(BIN)/python $(UV)
	$(UV) pip install --quiet --python $(BIN)/python --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python $(UV)
	$(UV) pip install --quiet --python $(BIN)/python --editable ".[dev]"
	touch .venv/.installed $@
