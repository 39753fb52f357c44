PYTHON ?= python3
BIN := .venv/bin
# uv installs in seconds what takes pip minutes.
ifneq ($(shell command -v uv),)
install = uv pip install --quiet --compile-bytecode --python $(1)/python
BUILD := --installer=uv
else
install = $(1)/python -m pip install --quiet
endif

.PHONY: demo test test-slow lint wheel-check

demo: .venv/demo-installed
	$(BIN)/pytest --skillbench=demo --skillbench-scanner=cisco -n 2

test: .venv/dev-installed
	$(BIN)/pytest -n auto --dist=worksteal -m "not slow"

# The tests marked slow. CONTRIBUTING.md says which to mark.
test-slow: .venv/dev-installed
	$(BIN)/pytest -n auto --dist=worksteal -m slow

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the sdist and the wheel from it. With nothing else installed, runs the demo here, where
# pytest loads our conftest files, and then from an empty folder.
wheel-check: .venv/dev-installed
	set -e; work=$$(mktemp -d); trap 'rm -rf "$$work"' EXIT; \
	$(BIN)/python -m build $(BUILD) --outdir "$$work" . >/dev/null; \
	$(BIN)/python -m venv "$$work/venv"; \
	$(call install,"$$work/venv/bin") "$$work"/*.whl; \
	"$$work/venv/bin/pytest" --skillbench=demo --skillbench-db="$$work/here.duckdb" -q >/dev/null; \
	mkdir "$$work/empty"; cd "$$work/empty"; \
	../venv/bin/pytest --skillbench=demo -n 2 --skillbench-report=report.html; \
	../venv/bin/skillbench query metrics --by=vector

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Python 3.11 or later is needed. Name one: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv

.venv/demo-installed: pyproject.toml | $(BIN)/python
	$(call install,$(BIN)) --editable ".[cisco,charts]"
	@touch $@

.venv/dev-installed: pyproject.toml | $(BIN)/python
	$(call install,$(BIN)) --editable ".[cisco,charts,bedrock,dev]"
	@touch $@
