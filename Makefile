PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The release that the tests are run on. Any from 2.11 works: `make test TORCH=torch`.
TORCH ?= torch==2.13.0
DEMO_RUN := runs/demo-$(shell date +%Y%m%d-%H%M%S)

.PHONY: demo test lint docs

# The steps of docs/guides/engineer.md, in a new folder.
demo: HOSPITAL = $(abspath $(BIN))/python $(abspath examples/demo/hospital.py)
demo: FAIRDOMAIN = $(abspath $(BIN))/fairdomain
demo: $(VENV)/installed
	mkdir -p $(DEMO_RUN)
	cd $(DEMO_RUN) && $(HOSPITAL) prepare
	cd $(DEMO_RUN) && $(FAIRDOMAIN) predict their-model new-scans --output-dir new
	cd $(DEMO_RUN) && $(FAIRDOMAIN) plan new/predictions.csv --attributes race --labels 80
	cd $(DEMO_RUN) && $(HOSPITAL) label
	cd $(DEMO_RUN) && $(FAIRDOMAIN) audit labelled.csv --attributes race --require dice=0.8 --note "The images are simulated." --output-dir audit
	cd $(DEMO_RUN) && $(FAIRDOMAIN) adapt their-model --data labelled.csv --attributes race --output-dir mended
	@echo "Open $(DEMO_RUN)/audit/report.html"

test: $(VENV)/installed-dev
	$(BIN)/pytest -q -n 2 --dist loadscope

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Fails on a link or anchor that leads nowhere.
docs: $(VENV)/installed-dev
	$(BIN)/properdocs build -f mkdocs.yml
	@echo "Open site/index.html"

$(VENV)/installed: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q "$(TORCH)" -e .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(BIN)/pip install -q -e ".[dev,docs,medical,onnx]"
	touch $@
