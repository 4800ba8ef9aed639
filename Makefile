PYTHON ?= python3
NEWEST_PYTHON ?= python3.15
BIN := .venv/bin
FULL := .venv-integrations/bin
OLDER_SPARKS := .venv-integrations/spark-3.5.10 .venv-integrations/spark-4.0.5

.PHONY: demo test test-integrations test-stacks test-lowest test-newest lint format benchmark

demo: .venv/.installed
	$(BIN)/linrank demo

test: .venv/.installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

# A process each: TensorFlow and Triton bring copies of LLVM that clash.
test-integrations: .venv-integrations/.installed $(OLDER_SPARKS)
	set -e; for suite in tests/integrations/*/; do $(FULL)/pytest $$suite; done
	set -e; for spark in $(abspath $(OLDER_SPARKS)); do \
		PYTHONPATH=$$spark $(FULL)/pytest tests/integrations/spark_versions; done

QUICK := -q -p no:cacheprovider tests/features/test_column_values.py tests/kernels/test_compiler.py \
	tests/io/test_containers.py tests/io/test_impressions.py tests/io/test_sources.py \
	tests/estimators/test_estimators.py::test_to_sklearn_predicts_the_same_and_refits_to_the_same

# Side by side, since each is mostly one process that compiles.
test-stacks:
	$(MAKE) --jobs 2 --output-sync test-lowest test-newest

test-lowest: .venv-lowest/.installed
	.venv-lowest/bin/pytest $(QUICK) tests/stacks/test_compile.py::test_every_model_on_this_processor

test-newest: .venv-newest/.installed
	.venv-newest/bin/pytest $(QUICK) tests/stacks/test_compile.py::test_on_another_processor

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
		--editable '.[dev,plot,serve,spark,tensorflow,gpu]' 'pyspark[connect]'
	touch $@

.venv-integrations/spark-%: | .venv-integrations/.installed
	$(FULL)/pip install --quiet --target $@ pyspark==$*

.venv-newest/.installed: PYTHON = $(NEWEST_PYTHON)
.venv-lowest/.installed .venv-newest/.installed: .venv-%/.installed: pyproject.toml .ci/%.txt
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet --no-compile --requirement .ci/$*.txt \
		--editable '.[excel,plot,serve]'
	touch $@
