PYTHON ?= python3
BIN := .venv/bin
OUT := demo-output
FLIGHTS := $(OUT)/flights --columns dep_delay,arr_delay,air_time,distance --scale --missing drop \
	--keep carrier,flight,tailnum,origin,dest,time_hour --overwrite

.PHONY: demo test test-cluster test-spark test-anndata test-oldest lint wheel site pictures bench

.PRECIOUS: .venv/.%

# One stamp for each set of extras, so that the demo installs no test tools.
.venv/.%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

demo: .venv/.demo
	$(BIN)/python examples/flights_lake.py $(OUT)/flights
	$(BIN)/dunsup pca $(FLIGHTS) --out $(OUT)/pca
	$(BIN)/dunsup kmeans $(FLIGHTS) -k 2:8 --out $(OUT)/kmeans

test: .venv/.dev
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4

# Needs root, and Debian's iproute2, openssh-server, slurm-wlm and munge. A part skips without its own.
test-cluster: .venv/.cluster-tests
	$(BIN)/python -m pytest -rs tests/deploy/live/test_*.py

# Needs Java.
test-spark: .venv/.spark-tests
	$(BIN)/python -m pytest tests/data/formats/test_spark.py tests/test_sql.py

# Apart from the rest, since AnnData holds pandas back.
test-anndata: .venv/.anndata-tests
	$(BIN)/python -m pytest tests/data/test_anndata.py

test-oldest:
	PYTHON=$(PYTHON) .ci/check-oldest

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: .venv/.dev
	rm -rf dist
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir dist .
	PYTHON=$(PYTHON) .ci/check-install dist/*.whl

site: .venv/.site
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --doctree-dir build/doctrees docs site

# The tutorials' pictures, which are committed.
pictures: .venv/.demo
	$(BIN)/python -m docs.pictures

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ONLY)
