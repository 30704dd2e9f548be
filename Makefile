PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

.PHONY: demo test lint benchmark

demo: $(READY)
	$(BIN)/speakergraph demo

test: $(READY)
	$(BIN)/pytest

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(READY)
	$(BIN)/python -m benchmarks

# MMSA is only a peer for tests and benchmarks. Its model files need none of its requirements.
$(READY): pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements-dev.txt --editable '.[pretrained]'
	$(BIN)/pip install --quiet --no-deps mmsa==2.2.1
	touch $@
