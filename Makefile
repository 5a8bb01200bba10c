# Each target installs its dependencies in .venv. PYTHON must be 3.15 or newer.
PYTHON ?= python3
BIN := .venv/bin
DEMO := build/demo

.PHONY: demo test lint installs lowest bench clean

demo: .venv/with-demo
	rm -rf $(DEMO)
	$(BIN)/python examples/cut_tiles.py $(DEMO)
	$(BIN)/pyramatch train $(DEMO)/tiles -o $(DEMO)/tiles.pyramatch
	$(BIN)/pyramatch predict $(DEMO)/tiles.pyramatch $(DEMO)/tiles/test/*/00.png
	$(BIN)/pyramatch evaluate $(DEMO)/tiles --model $(DEMO)/tiles.pyramatch --report $(DEMO)/report.html
	$(BIN)/pyramatch explain $(DEMO)/tiles.pyramatch $(DEMO)/mixed.png -o $(DEMO)/explanation.png

test: .venv/with-test
	$(BIN)/pytest

lint: .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

installs: demo
	PYTHON=$(PYTHON) tests/installs.sh

# Runs the tests on the lowest versions that pyproject.toml allows. Needs uv and several gigabytes.
lowest:
	uv venv --clear --python $(PYTHON) build/lowest
	uv pip install --python build/lowest --resolution lowest-direct \
		--editable ".[dask,deep,demo,gpu,heic]" "hypothesis>=6.179" "pytest>=9.2"
	build/lowest/bin/pytest

# Needs VLFeat (Debian's libvlfeat1), and DATA, a directory with a subdirectory for each class.
bench: .venv/with-bench
	$(BIN)/python -m benchmarks $(DATA)

clean:
	rm -rf .venv build

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/with-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
