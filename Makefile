PYTHON ?= $(if $(filter Windows_NT,$(OS)),python,python3)
SCRIPTS := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
BIN := .venv/$(SCRIPTS)

# A version, which uv finds or downloads, or the path of an interpreter.
OLDEST_PYTHON ?= 3.11
NEWEST_PYTHON ?= 3.15

# The tests of forks, pipes, signals and the CUDA emulator are written for Linux.
ifneq ($(shell uname),Linux)
TESTS ?= $(addprefix tests/,algorithms estimators metrics model_selection kernels/cpu \
	cli/test_commands.py cli/test_saved.py test_bits.py test_package.py)
endif

INSTALL := $(BIN)/uv pip install -q -e ".[dask,demo,plot]"
PYTEST := pytest -q -n auto --maxprocesses 4 --dist loadfile $(TESTS)

# Trust the certificates that pip trusts.
export UV_SYSTEM_CERTS ?= 1
# uv installs no bytecode, so each of the tests' many processes would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-oldest test-newest test-long test-gpu test-arm test-windows lint bench figures docs \
	pictures dist

demo: .venv/demo
	$(BIN)/fastcluster-engine demo

test: lint
	$(BIN)/$(PYTEST)

test-oldest: .venv/oldest/test
	.venv/oldest/$(SCRIPTS)/$(PYTEST)

test-newest: .venv/uv
	$(BIN)/uv venv -q --clear -p "$(NEWEST_PYTHON)" .venv/newest
	$(INSTALL) -p .venv/newest --group test --upgrade
	.venv/newest/$(SCRIPTS)/$(PYTEST)

test-long: .venv/test
	$(BIN)/pytest -q -m long

test-gpu:
	$(PYTHON) tools/check_gpu.py $(if $(OUT),--out "$(OUT)") $(STEPS)

test-arm: .venv/uv
	tools/test_arm.sh

test-windows: .venv/uv
	tools/test_windows.sh

lint: .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/bench
	$(BIN)/python -m benchmarks --charts build/charts $(RACES)

figures: .venv/bench
	$(BIN)/python -m benchmarks.figures

# From scratch, since Sphinx checks only the links of pages that it writes again.
docs: .venv/docs
	rm -rf build/site build/doctrees docs/api
	$(BIN)/sphinx-build -q --fail-on-warning -c docs -d build/doctrees . build/site

pictures: .venv/docs
	$(BIN)/python tools/draw_pictures.py

dist: .venv/uv
	$(BIN)/uv build -q -p .venv

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/demo: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/python -m pip install -qq -e ".[demo]"
	touch $@

.venv/uv: | .venv/pyvenv.cfg
	$(BIN)/python -m pip install -qq "uv>=0.14"
	touch $@

.venv/test: pyproject.toml .venv/uv
	$(INSTALL) -p .venv --group test --group lint
	touch $@

.venv/bench: pyproject.toml .venv/uv
	$(INSTALL) -p .venv --group bench
	touch $@

.venv/docs: pyproject.toml .venv/uv
	$(INSTALL) -p .venv --group docs
	touch $@

.venv/oldest/test: pyproject.toml .venv/uv
	$(BIN)/uv venv -q --clear -p "$(OLDEST_PYTHON)" $(@D)
	echo "click<9" > $(@D)/limits.txt  # The oldest Typer imports names that Click 9 removes.
	$(INSTALL) -p $(@D) --group test --resolution lowest-direct -c $(@D)/limits.txt
	touch $@
