PYTHON ?= python3
BIN := .venv/bin
FOLDERS := actors api bench cli core jobs proxy trainer

.PHONY: install demo lint test test-slow sandbox

install: .venv/installed sandbox

demo: install
	$(BIN)/clawtree train demo $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: install lint
	$(BIN)/pytest -m "not slow" $(ARGS)

test-slow: install
	$(BIN)/pytest -m slow $(ARGS)

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Clawtree needs Python 3.11 or later: run make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	mkdir -p .venv/typing/clawtree
	for folder in $(FOLDERS); do ln -sfn ../../../$$folder .venv/typing/clawtree/$$folder; done
	touch $@

sandbox: .venv/installed
	@$(BIN)/python -m clawtree.cli.provision
