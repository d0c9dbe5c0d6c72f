PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-long test-gpu test-arm test-windows lint bench

demo: .venv/product
	$(BIN)/fastcluster-engine demo

test: lint
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

test-long: .venv/test
	$(BIN)/pytest -q -m long

test-gpu:
	$(PYTHON) tools/check_gpu.py $(if $(OUT),--out "$(OUT)") $(STEPS)

test-arm:
	tools/test_arm.sh

test-windows:
	tools/test_windows.sh

lint: .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/bench
	$(BIN)/python -m benchmarks --charts build/charts $(RACES)

.venv/product: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q "pip>=25.1"
	$(BIN)/pip install -qq -e .
	touch $@

.venv/test .venv/bench: .venv/product
	$(BIN)/pip install -qq -e ".[dask,plot]" --group $(@F)
	touch $@
