PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet

.PHONY: demo test lint docs bench fuzz sanitize clean
.PRECIOUS: $(VENV)/.group-%

demo: $(VENV)/.installed
	$(BIN)/streampr eval examples/breast_cancer.csv --thresholds 0.1:0.9:0.2
	@echo "Next, docs/tutorial.md follows a fraud model from its first curve to an alarm."

test: $(VENV)/.group-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4

lint: $(VENV)/.group-test $(VENV)/.group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.group-docs
	$(BIN)/mkdocs build --strict

bench: $(VENV)/.group-test $(VENV)/.group-bench
	for script in benchmarks/bench_*.py; do $(BIN)/python $$script || exit; done

fuzz: $(VENV)/.group-fuzz sanitize
	for target in text state events; do $(BIN)/python tests/fuzz.py $$target -max_total_time=300 || exit; done

# The tests of the kernels, on a build of its own under AddressSanitizer.
sanitize: $(VENV)/.group-test
	rm -rf build/sanitized && mkdir -p build/sanitized && cp -r streampr tests/test_*kernels.py build/sanitized
	$(CC) -g -O2 -shared -fPIC -fsanitize=address,undefined -fno-sanitize-recover=all \
		-I"$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))')" \
		streampr/kernels/native.c -o build/sanitized/streampr/kernels/native.abi3.so
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so)" ASAN_OPTIONS=detect_leaks=0 \
		$(BIN)/pytest -s -o pythonpath=build/sanitized build/sanitized/test_*kernels.py

clean:
	rm -rf $(VENV) build dist site .*_cache streampr/kernels/*.so

$(VENV)/.installed: pyproject.toml setup.py $(wildcard streampr/kernels/*.[ch])
	$(PYTHON) -m venv $(VENV)
	$(PIP) "pip>=25.1"
	$(PIP) --editable .
	touch $@

$(VENV)/.group-%: $(VENV)/.installed
	$(PIP) --editable ".[dask,plot,prometheus,torch]" --group $*
	touch $@
