PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet

.PHONY: demo test lint bench fuzz clean
.PRECIOUS: $(VENV)/.group-%

demo: $(VENV)/.installed
	$(BIN)/streampr eval examples/breast_cancer.csv --thresholds 0.1:0.9:0.2

test: $(VENV)/.group-test
	$(BIN)/pytest

lint: $(VENV)/.group-test $(VENV)/.group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.group-test $(VENV)/.group-bench
	for script in benchmarks/bench_*.py; do $(BIN)/python $$script || exit; done

fuzz: $(VENV)/.group-fuzz
	for target in text state events; do $(BIN)/python tests/fuzz.py $$target -max_total_time=300 || exit; done

clean:
	rm -rf $(VENV) dist .*_cache

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PIP) "pip>=25.1"
	$(PIP) --editable .
	touch $@

$(VENV)/.group-%: $(VENV)/.installed
	$(PIP) --editable ".[dask,plot,prometheus,torch]" --group $*
	touch $@
