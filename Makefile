# The demo and the tests each make their own virtual environment.

PYTHON ?= python3
# For example: make demo DEMO_ARGS=my.csv, or make test PYTEST_ARGS="-k snapshot".
DEMO_ARGS ?=
PYTEST_ARGS ?=

.PHONY: demo test kernels lint format clean

demo: .venv-demo/installed
	@.venv-demo/bin/bodl demo $(DEMO_ARGS)

# There are more processes than a small machine has cores, as many tests wait for a broker.
test: .venv/installed
	@$(MAKE) --no-print-directory --jobs 2 lint kernels
	.venv/bin/pytest --numprocesses 3 --dist worksteal $(PYTEST_ARGS)

# They are compiled once here, and not by each of pytest's processes.
# An editable install has no bytecode, and PYTHONDONTWRITEBYTECODE would keep it so.
kernels: .venv/installed
	.venv/bin/python -m compileall -q worker schemas producers harness
	.venv/bin/bodl prepare

lint: .venv/installed
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy

format: .venv/installed
	.venv/bin/ruff format
	.venv/bin/ruff check --fix

clean:
	rm -rf .venv .venv-demo .mypy_cache .pytest_cache .ruff_cache .hypothesis dist

.venv-demo/installed: pyproject.toml | .venv-demo/bin/pip
	@echo "Installing bodl into .venv-demo, without PyTorch."
	.venv-demo/bin/pip install --quiet --editable .
	.venv-demo/bin/bodl prepare --preset default
	@touch $@

.venv/installed: pyproject.toml | .venv/bin/pip
	@echo "Installing bodl and its test tools into .venv. PyTorch makes this several GB."
	.venv/bin/pip install --quiet --upgrade pip
	.venv/bin/pip install --quiet --editable '.[test]'
	@touch $@

.venv/bin/pip .venv-demo/bin/pip: %/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "bodl needs Python 3.11 or newer. Name one with PYTHON=python3.11." >&2; exit 1; }
	$(PYTHON) -m venv $*
