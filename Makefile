PYTHON ?= python3
VENV ?= .venv
# INSTALL_FLAGS=--cpu installs the CPU build on a machine with GPUs.
INSTALL_FLAGS ?=
DEMO_FLAGS ?= --minutes 1.5
OLDEST_PYTHON ?= python3.10
# The CUDA libraries of the `gpu` extra take 2 GB. With GPU_EXTRA= they are left out, and the test that loads them skips.
GPU_EXTRA ?= ,gpu
BIN := $(VENV)/bin
UV := .venv-uv/bin/uv
DEMO := runs/demo-$(shell date +%Y%m%d-%H%M%S)
# Some tests only wait, so three workers keep two cores busy. A file's tests share their training runs.
PYTEST := -m pytest -n 3 --dist loadfile

.PHONY: demo test test-quick test-oldest test-gpu lint

demo: $(VENV)/.installed
	$(BIN)/python tools/train.py --model lanelite $(DEMO_FLAGS) --out $(DEMO)
	$(BIN)/python tools/infer.py "$$($(BIN)/python -c 'from lanseg.scenes import generated_folder as f; print(f())')/TestSet" \
		--weights $(DEMO) --out $(DEMO)/predictions
	@echo "Open $(DEMO)/report.html, and the pictures in $(DEMO)/predictions/overlays"

test: $(VENV)/.installed-dev
	$(BIN)/python $(PYTEST)

test-quick: $(VENV)/.installed-dev
	$(BIN)/python $(PYTEST) -m "not slow"

# The oldest Python and the oldest version of each dependency that pyproject.toml allows. Its Paddle is the GPU wheel of
# 2.6.2, which computes on the CPU too, and needs no GPU to build each program and list its kernels.
OLDEST_TESTS ?= core or kernels or not slow
test-oldest: .venv-oldest/.installed
	.venv-oldest/bin/python $(PYTEST) -m "$(OLDEST_TESTS)"

test-gpu: $(VENV)/.installed-dev
	$(BIN)/python tools/gpu_report.py

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(VENV)/.installed: pyproject.toml constraints.txt
	PIP_QUIET=1 $(PYTHON) tools/install.py --venv $(VENV) --pinned $(INSTALL_FLAGS)
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/python -m pip install -q -c constraints.txt -e ".[onnx,tensorboard,dev]"
	touch $@

# pip cannot choose the oldest versions.
$(UV):
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/pip install -q uv

.venv-oldest/.installed: pyproject.toml | $(UV)
	$(UV) venv -q --clear --seed --python $(OLDEST_PYTHON) .venv-oldest
	$(UV) pip install -q --python .venv-oldest --resolution lowest-direct -e ".[tensorboard,test$(GPU_EXTRA)]" \
		paddlepaddle-gpu==2.6.2
	touch $@
