# Every target does its own set-up. Only build/ and dist/ are written inside the checkout.

CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/plait-dev
BUILD ?= build
PYTHON ?= python3
JOBS ?= $(shell nproc)

# An environment is named after its requirements, so changing them makes a new one.
environment = $(CACHE)/$(1)-$(shell cat requirements/$(1).txt | cksum | cut -d' ' -f1)
VENV := $(call environment,development)
TORCH_VENV := $(call environment,exporters)
PEERS_VENV := $(call environment,peers)
# Name an interpreter that already has requirements/exporters.txt to skip a 3 GB download.
TORCH_PYTHON ?= $(TORCH_VENV)/bin/python

CXX_FILES = $(shell find bench cli examples include python src tests -name '*.cpp' -o -name '*.h')
SITE := $(abspath $(BUILD))/site
RUN := PYTHONPATH=$(SITE):$(CURDIR)/examples:$(CURDIR)/tests/python $(VENV)/bin/python
BENCH = TORCH_PYTHON=$(TORCH_PYTHON) $(RUN) bench/run.py --programs $(BUILD)/bench

export CCACHE_DIR ?= $(CACHE)/ccache
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_SLOPPINESS := pch_defines,time_macros,include_file_mtime,include_file_ctime

.PHONY: build demo test test-all onnx-score lint format wheel system configure package torch
.PHONY: bench bench-models bench-products bench-training bench-calls
.NOTPARALLEL:

build: package
	cmake --build $(BUILD) --parallel $(JOBS)

demo: package
	$(RUN) examples/rank_sentences.py

test: build
	ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure --no-tests=error
	PLAIT_EXAMPLES=$(abspath $(BUILD))/examples $(RUN) -m pytest $(PYTEST_OPTIONS)

test-all: torch
	PLAIT_TEST_ALL=1 TORCH_PYTHON=$(TORCH_PYTHON) $(MAKE) test PYTEST_OPTIONS='-m ""'

onnx-score: package
	$(RUN) tools/onnx_score.py

bench: package torch $(PEERS_VENV)/ready
	cmake --build $(BUILD) --target fma_peak read_bandwidth
	PEERS_PYTHON=$(PEERS_VENV)/bin/python $(BENCH) $(BENCH_OPTIONS)

bench-models: package torch
	$(BENCH) --only published --rounds 3 $(BENCH_OPTIONS)

bench-products: package
	cmake --build $(BUILD) --target fma_peak
	$(BENCH) --only chains $(BENCH_OPTIONS)

bench-training: package torch
	$(BENCH) --only small-training --only compute $(BENCH_OPTIONS)

bench-calls: package torch
	cmake --build $(BUILD) --target math_calls
	$(RUN) bench/calls.py
	$(RUN) bench/flat_math.py --math-calls $(BUILD)/bench/math_calls --torch-python $(TORCH_PYTHON) $(BENCH_OPTIONS)

lint: build
	clang-format-19 --dry-run --Werror $(CXX_FILES)
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	run-clang-tidy-19 -quiet -p $(BUILD) -j $(JOBS) -config-file .clang-tidy '/Unity/|$(CURDIR)/(bench|examples)/'

format: package
	$(RUN) tools/generate.py
	clang-format-19 -i $(CXX_FILES)
	$(VENV)/bin/ruff format

wheel: $(VENV)/ready
	$(VENV)/bin/python -m build --wheel

# The importable package, in $(SITE).
package: configure
	cmake --build $(BUILD) --parallel $(JOBS) --target plait_command _core
	cmake --install $(BUILD) --prefix $(SITE) > /dev/null

configure: $(VENV)/ready
	cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING \
	  -DCMAKE_C_COMPILER=clang-19 -DCMAKE_CXX_COMPILER=clang++-19 \
	  -DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DCMAKE_CXX_FLAGS='-Xclang -fno-pch-timestamp' \
	  -DPLAIT_WARNINGS_AS_ERRORS=ON -DPLAIT_BUILD_PYTHON=ON -DPython_EXECUTABLE=$(VENV)/bin/python

torch: $(if $(filter $(TORCH_VENV)/%,$(TORCH_PYTHON)),$(TORCH_VENV)/ready)

system:
	@tools/setup-system.sh

$(VENV)/ready: REQUIREMENTS := development
$(TORCH_VENV)/ready: REQUIREMENTS := exporters
$(PEERS_VENV)/ready: REQUIREMENTS := peers
$(VENV)/ready $(TORCH_VENV)/ready $(PEERS_VENV)/ready: | system
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement requirements/$(REQUIREMENTS).txt
	touch $@
