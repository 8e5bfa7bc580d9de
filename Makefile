# Each target sets up .venv by itself from uv.lock, and needs only Python 3.15 and make.
#   make demo     predict penguin species, from a raw table to explained predictions
#   make test     run the tests          (make test ARGS="-k storage")
#   make test-gpu run the GPU tests, in Triton's interpreter if there is no GPU
#   make lint     run ruff, mypy and the import rules
#   make docs     build the manual as a site, in build/docs
#   make bench    time nearkin and peers (make bench ARGS="dense"); some peers need a C++ compiler
#   make lock     move the lock files to the latest releases

PYTHON ?= python3
LEGACY_PYTHON ?= 3.13
BIN := .venv/bin
UV := .uv/bin/uv
UV_VERSION := 0.14.1
# --inexact leaves what another target installed.
SYNC := $(UV) sync --quiet --locked --inexact --python .uv/bin/python

.PHONY: demo test test-gpu lint docs bench lock clean

demo: .venv/has-extra-demo
	$(BIN)/python examples/penguins.py

test: .venv/has-group-dev
	$(BIN)/python -m pytest -q -n auto --maxprocesses 8 $(ARGS)

test-gpu: .venv/has-group-dev .venv/has-extra-gpu
	NEARKIN_TEST_GPU=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 8 tests/gpu $(ARGS)

lint: .venv/has-group-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Every warning, such as a broken link or anchor, is an error.
docs: .venv/has-group-docs
	rm -rf build/docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs/site . build/docs
	@echo "Open build/docs/index.html"

bench: .venv/has-group-bench
	@$(MAKE) --silent .venv-legacy/has-peers || echo "Peers that need Python $(LEGACY_PYTHON) will be skipped."
	$(BIN)/python -m benchmarks $(ARGS)

lock: | $(UV)
	$(UV) lock --upgrade
	$(UV) pip compile --quiet --upgrade --universal --no-header --no-annotate --python-version $(LEGACY_PYTHON) \
		benchmarks/legacy/requirements.in -o benchmarks/legacy/requirements.txt

clean:
	rm -rf .venv .venv-legacy .uv build dist .mypy_cache .pytest_cache .ruff_cache

# Stamp files, so that packages are installed again only when a lock file changes.
.venv/has-extra-%: pyproject.toml uv.lock | $(UV)
	$(SYNC) --extra $*
	touch $@

.venv/has-group-%: pyproject.toml uv.lock | $(UV)
	$(SYNC) --group $*
	touch $@

# uv finds or downloads the older Python. PYENV_VERSION lets it see one that pyenv has installed.
.venv-legacy/has-peers: benchmarks/legacy/requirements.txt | $(UV)
	PYENV_VERSION=$(LEGACY_PYTHON) $(UV) venv --quiet --clear --no-project --python $(LEGACY_PYTHON) .venv-legacy
	$(UV) pip install --quiet --python .venv-legacy -r $<
	touch $@

$(UV):
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit("nearkin needs Python 3.15 or later: try make PYTHON=python3.15")'
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet --disable-pip-version-check uv==$(UV_VERSION)
