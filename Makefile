PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-quick lint tools lock

run: .venv/installed
	@$(BIN)/slotwise stocks $(ARGS)

test: .venv/installed-dev tools
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder $(ARGS)

# The tests that need no server of any kind, and so nothing but Python.
test-quick: .venv/installed-dev
	$(BIN)/pytest -n 2 -m "not needs_a_server" $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy blocks
	$(BIN)/lint-imports

# The servers that the tests run against: one script each, which does nothing when its server is there.
tools: .venv/installed-dev
	@for script in tests/tools/*.sh; do bash $$script || exit 1; done

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate pyproject.toml -o requirements.lock

$(BIN)/uv:
	@$(PYTHON) -m venv .venv
	@$(BIN)/python -m pip install --quiet uv >&2

.venv/installed: pyproject.toml requirements.lock | $(BIN)/uv
	@$(BIN)/uv pip install --quiet --python .venv --compile-bytecode -c requirements.lock -e .
	@touch $@

.venv/installed-dev: pyproject.toml requirements.lock | $(BIN)/uv
	@$(BIN)/uv pip install --quiet --python .venv --compile-bytecode -c requirements.lock -e '.[dev]'
	@touch $@ .venv/installed
