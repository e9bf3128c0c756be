PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
UV := $(VENV)/bootstrap/bin/uv
READY := $(VENV)/.ready
STOCK_PYTHON = "$$($(BIN)/python -c 'from rma2_jax.sim.maniskill import interpreter; print(interpreter.python())')"

.PHONY: demo test lint benchmarks install

# Trains a teacher and an adapter on the cube, and evaluates them. Run again, it resumes.
demo: $(READY)
	$(BIN)/rma2-train --workdir=runs/demo --task=pick --objects=cube

# The tests start many interpreters, each of which would compile every library anew.
test: $(READY)
	env -u PYTHONDONTWRITEBYTECODE $(BIN)/pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Sets up the paper's stack and today's peers, and measures them and us.
benchmarks: $(READY)
	$(BIN)/rma2-setup-maniskill2
	$(UV) pip install --quiet --python $(STOCK_PYTHON) --requirement benchmarks/peer/requirements.txt
	$(BIN)/python benchmarks/compare.py --out=runs/benchmarks
	$(BIN)/python benchmarks/gpu_peers.py --out=runs/benchmarks/gpu_peers.json

install: $(READY)

# SAPIEN links to libX11 even when it draws nothing, and Debian ships Python without venv.
SYSTEM_READY := $(PYTHON) -c 'import ctypes, ensurepip; ctypes.CDLL("libX11.so.6")'
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

# uv finds the Python of .python-version, or downloads it. SAPIEN has no build for a newer one.
$(READY): .python-version setup.cfg pyproject.toml constraints.txt
	$(SYSTEM_READY) || { $(SUDO) apt-get update && $(SUDO) apt-get install -y libx11-6 python3-venv; }
	$(PYTHON) -m venv $(VENV)/bootstrap
	$(VENV)/bootstrap/bin/pip install --quiet --constraint constraints.txt uv
	$(UV) venv --quiet --seed --allow-existing $(VENV)
	$(UV) pip install --quiet --python $(BIN)/python --constraint constraints.txt --editable '.[dev]'
	touch $@
