# Each target sets up what it needs in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# CUDA 13 needs driver 580. `make CUDA=cuda12` or `make CUDA=` overrides the choice.
CUDA := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | \
                awk -F. '/^[0-9]+\./ { print ($$1 >= 580 ? "cuda13" : "cuda12"); exit }')

SOURCES := pyproject.toml CMakeLists.txt $(shell find csrc jaxgpu -type f -not -name '*.pyc')
CXX_FILES := $(shell find csrc tests -name '*.cc' -o -name '*.h' -o -name '*.cuh')
INSTALLED := $(VENV)/installed-$(or $(CUDA),cpu)

.PHONY: demo test lint install

demo: install
	$(BIN)/python -m jaxgpu

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

lint: install
	$(BIN)/pip install --quiet --group lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)

install: $(INSTALLED)

$(INSTALLED): $(SOURCES) | $(VENV)/created
	$(BIN)/pip install '.[$(CUDA:%=%,)test]'
	touch $@

$(VENV)/created:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
	  { echo 'jaxgpu needs Python 3.11 or later. Name one: make PYTHON=python3.12' >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet 'pip>=25.1'
	touch $@
