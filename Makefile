PYTHON ?= $(shell command -v python3.11 || echo python3)
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
RELEASED := proto/released.binpb
LOGS ?= ../shared/logs
# The tests start hundreds of processes, each of which would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint generate tools test-newest-agents benchmark

demo: .venv/.core  ## Hand an example conversation over through a real server
	$(BIN)/python examples/quickstart.py

test: .venv/.dev  ## Run the tests. Those that need a missing program skip, and say so
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder $(TESTS)

lint: .venv/.dev  ## Check style, types, layers, the protos and generated files
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/buf lint
	$(BIN)/buf format --diff --exit-code
	$(BIN)/buf breaking --against $(RELEASED)
	$(BIN)/buf breaking $(RELEASED) --against . || { echo '$(RELEASED) is out of date: run `make generate`'; exit 1; }
	$(BIN)/python scripts/generate.py --check
	$(BIN)/python scripts/cli_reference.py --check

generate: .venv/.dev  ## Rewrite what is made from proto/, unless that breaks the released API, and docs/cli.md
	$(BIN)/buf breaking --against $(RELEASED)
	$(BIN)/buf build --exclude-source-info --output $(RELEASED)
	$(BIN)/python scripts/generate.py
	$(BIN)/python scripts/cli_reference.py

tools: .venv/.dev  ## Put llama.cpp, a small model, grpcurl and four coding agents in .tools/. Needs micromamba
	PYTHON=$(BIN)/python bash scripts/install_tools.sh
	bash scripts/install_agents.sh

test-newest-agents: .venv/.dev  ## Run the tests of the coding agents on their newest versions
	bash scripts/install_agents.sh newest
	AGENT_VERSIONS=newest $(BIN)/python -m pytest tests/agents/real

benchmark: .venv/.benchmarks  ## Measure selection and speed beside the peers, on the logs in LOGS and any PROBES file
	$(BIN)/python -m benchmarks $(LOGS) $(if $(PROBES),--probes $(PROBES))

.venv/.core: pyproject.toml
	$(PYTHON) -m venv .venv
	$(PIP) -e .
	touch $@

.venv/.dev: requirements/dev.txt requirements/litellm_proxy.txt pyproject.toml clients/python/pyproject.toml
	$(PYTHON) -m venv .venv
	$(PIP) -r $<
	touch $@ .venv/.core

.venv/.benchmarks: requirements/benchmarks.txt .venv/.dev
	$(PIP) -r $<
	touch $@
