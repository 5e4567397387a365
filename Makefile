PYTHON ?= python3
VENV ?= .venv
# INSTALL_FLAGS=--cpu installs the CPU build on a machine with cards.
INSTALL_FLAGS ?=
BIN := $(VENV)/bin
PINS := -c constraints.txt
DEMO := runs/demo-$(shell date +%Y%m%d-%H%M%S)

.PHONY: demo test test-paddle-2.6 test-kernels test-gpu lint

demo: $(VENV)/.installed
	$(BIN)/python tools/train.py --model lanelite --minutes 1.5 --out $(DEMO)
	$(BIN)/python tools/infer.py "$$($(BIN)/python -c 'from lanseg.scenes import generated_folder as f; print(f())')/TestSet" \
		--weights $(DEMO) --out $(DEMO)/predictions
	@echo "Open $(DEMO)/report.html, and the pictures in $(DEMO)/predictions/overlays"

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n 2 --dist loadfile

# 2.6.2 is the paddlepaddle-gpu that pip installs by default. It has wheels for Python 3.12 and older.
test-paddle-2.6: .venv-2.6/.installed-old
	.venv-2.6/bin/python -m pytest -n 2 --dist loadfile -m core

# Needs no card: the GPU wheel builds each static program, and lists its kernels. The wheel takes 3 GB, and the
# CUDA libraries of the `gpu` extra 2 GB more. With GPU_EXTRA= they are left out, and the test that loads them skips.
GPU_EXTRA ?= [gpu]
test-kernels: .venv-gpu/.installed-kernels
	.venv-gpu/bin/python -m pytest -n 2 tests/training/engine/test_kernels.py

test-gpu: $(VENV)/.installed-dev
	$(BIN)/python tools/gpu_report.py

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

%/bin/python:
	$(PYTHON) -m venv $*

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	PIP_QUIET=1 $(BIN)/python tools/install.py --pinned $(INSTALL_FLAGS)
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install -q $(PINS) -e ".[onnx,video,tensorboard,dev]"
	touch $@

.venv-2.6/.installed-old: pyproject.toml constraints.txt | .venv-2.6/bin/python
	.venv-2.6/bin/pip install -q $(PINS) -e ".[cpu]" paddlepaddle==2.6.2 pytest pytest-xdist hypothesis
	touch $@

.venv-gpu/.installed-kernels: pyproject.toml constraints.txt | .venv-gpu/bin/python
	.venv-gpu/bin/pip install -q --no-compile $(PINS) -e ".$(GPU_EXTRA)" paddlepaddle-gpu==2.6.2 setuptools \
		pytest pytest-xdist hypothesis
	touch $@

.PRECIOUS: %/bin/python
