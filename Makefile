PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# Two processes with one thread each. With more threads they would slow one another.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile
GPU_PYTHON := PYTHONPATH=.:$$PYTHONPATH $(or $(PYTHON_WITH_CUDA),$(BIN)/python)

.PHONY: install quickstart test test-slow lint docs gpu

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

quickstart: $(INSTALLED)
	$(BIN)/python -m gmbtorch.train --config recipes/quickstart.yaml --out runs/quickstart --overwrite

test: $(INSTALLED)
	$(PYTEST) -m "not slow"

test-slow: $(INSTALLED)
	$(PYTEST) -m slow

# With PYTHON_WITH_CUDA, this runs in an environment that already has torch and the dev extra.
gpu: $(if $(PYTHON_WITH_CUDA),,$(INSTALLED))
	$(GPU_PYTHON) -c "import sys, torch; torch.cuda.is_available() or sys.exit('torch finds no GPU')"
	$(GPU_PYTHON) -m pytest --quiet -k cuda tests; status=$$?; \
		$(GPU_PYTHON) benchmarks/gpu.py && exit $$status

docs: $(INSTALLED)
	$(BIN)/python docs/option_tables.py
	$(BIN)/mkdocs build --strict

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
