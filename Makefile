PYTHON ?= python3
BIN := .venv/bin
FULL := .venv-integrations/bin

.PHONY: demo test test-integrations lint format benchmark

demo: .venv/.installed
	$(BIN)/linrank demo

test: .venv/.installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

# A process each: TensorFlow and Triton bring copies of LLVM that clash.
test-integrations: .venv-integrations/.installed
	set -e; for suite in tests/integrations/*/; do $(FULL)/pytest $$suite; done

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.installed-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

benchmark: .venv-integrations/.installed
	$(FULL)/python -m benchmarks $(ONLY)

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,plot,serve]'
	touch $@

.venv-integrations/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-integrations
	$(FULL)/pip install --quiet --constraint constraints.txt \
		--editable '.[dev,plot,serve,spark,tensorflow,gpu]'
	touch $@
