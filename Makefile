PYTHON_VERSION := $(shell cat .python-version)
# The interpreter of a new environment. If the system has none, scripts/get-python installs one.
PYTHON ?= $(shell python$(PYTHON_VERSION) -c 'import sys; print(sys.executable)' 2>/dev/null || echo .python/bin/python$(PYTHON_VERSION))
BIN := .venv/bin
VENV := .venv/python-$(PYTHON_VERSION)
COMMA := ,
# Without a wheel, pip fails instead of compiling for minutes. tailer (pure Python) and pyfim
# (a small benchmark peer) are published only as source.
WHEELS_ONLY := --only-binary :all: --no-binary tailer,pyfim
INSTALL := -m pip install -qq --disable-pip-version-check $(WHEELS_ONLY)

.PHONY: demo test lint bench wheel-check constraints

demo: .venv/has-runtime
	$(BIN)/loadlens demo $(ARGS)

test: .venv/has-dev
	scripts/get-servers
	$(BIN)/pytest --numprocesses 2 $(ARGS)

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-bench
	scripts/get-servers
	$(BIN)/python -m benchmarks $(ARGS)

# As a user would have it: the built wheel, outside the checkout, without extras.
wheel-check: | $(VENV)
	work=$$(mktemp -d) && trap 'rm -rf "$$work"' EXIT && \
	$(BIN)/python -m pip wheel -qq --no-deps --wheel-dir "$$work" . && \
	$(BIN)/python -m venv "$$work/venv" && \
	"$$work/venv/bin/python" $(INSTALL) --constraint constraints.txt "$$work"/*.whl && \
	cd "$$work" && venv/bin/loadlens demo --exit

constraints: | $(VENV)
	$(BIN)/python scripts/pin_versions.py constraints.txt $(WHEELS_ONLY)

# The marker names the version, so an environment from an older Python is replaced.
$(VENV):
	@case "$(PYTHON)" in .python/*) scripts/get-python .python ;; esac
	@$(PYTHON) -c 'import sys; sys.version_info >= ($(subst .,$(COMMA),$(PYTHON_VERSION))) or sys.exit("loadlens needs Python $(PYTHON_VERSION) or later; omit PYTHON= to have it installed")'
	$(PYTHON) -m venv --clear .venv
	@touch $@

.venv/has-runtime: TARGET = .
.venv/has-dev: TARGET = .[dev]
.venv/has-bench: TARGET = .[dev,bench]
.venv/has-%: pyproject.toml constraints.txt $(VENV)
	@echo "Installing loadlens and its libraries into .venv"
	@$(BIN)/python $(INSTALL) --constraint constraints.txt --editable "$(TARGET)"
	@touch $@
