PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test test-real lint bench

demo: $(INSTALLED)
	@PATH="$(abspath $(BIN)):$$PATH" sh examples/shop/demo.sh

test: $(INSTALLED)
	$(BIN)/pytest -n auto $(PYTEST_FLAGS)

test-real: $(INSTALLED)
	$(BIN)/pytest -m real $(PYTEST_FLAGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[postgres,local,otel,dev]'
	touch $@
