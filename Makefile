PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The release that the tests are run on. Any from 2.11 works: `make test TORCH=torch`.
TORCH ?= torch==2.13.0
DEMO_RUN ?= runs/demo

.PHONY: demo test lint

demo: $(VENV)/installed
	$(BIN)/fairdomain train --config examples/recipes/demo.yaml --output-dir $(DEMO_RUN)

test: $(VENV)/installed-dev
	$(BIN)/pytest -q -n 2 --dist loadscope

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/installed: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q "$(TORCH)" -e .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(BIN)/pip install -q -e ".[dev,medical,onnx]"
	touch $@
