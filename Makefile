# Every target does its own set-up. Only build*/ and dist/ are written inside the checkout.

CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/plait-dev
BUILD ?= build
PYTHON ?= python3
JOBS ?= $(shell nproc)

# An environment is named after its requirements, so changing them makes a new one.
environment = $(CACHE)/$(1)-$(shell cat requirements/$(1).txt | cksum | cut -d' ' -f1)
VENV := $(call environment,development)
TORCH_VENV := $(call environment,exporters)
PEERS_VENV := $(call environment,peers)
LLAMA_VENV := $(call environment,llama)
LLAMA_SERVER := $(LLAMA_VENV)-server/llama-server
LIBRARIES_VENV := $(call environment,libraries)
PADDLE_VENV := $(call environment,paddle)
ZOO := $(call environment,zoo)
# The GPU bundle is for this Python.
BUNDLE_PYTHON ?= python3.12
BUNDLE_VENV := $(call environment,bundle)-$(notdir $(BUNDLE_PYTHON))
# A wheel for older systems takes conda-forge's glibc and Debian 12's libraries.
WHEEL_ARCHITECTURE ?= $(shell command -v micromamba >/dev/null && grep -qs bookworm /etc/os-release && uname -m)
# Name an interpreter that already has requirements/exporters.txt to skip a 3 GB download.
TORCH_PYTHON ?= $(TORCH_VENV)/bin/python

CXX_FILES = $(shell find bench cli examples include python src tests tools -name '*.cpp' -o -name '*.[ch]')
SITE := $(abspath $(BUILD))/site
# `tests` and `bench` are imported from the root. Some of their modules import examples.
WITH_MODULES := PYTHONPATH=$(SITE):$(CURDIR):$(CURDIR)/examples
RUN := $(WITH_MODULES) $(VENV)/bin/python
PYTEST = PLAIT_EXAMPLES=$(abspath $(BUILD))/examples $(RUN) -m pytest $(PYTEST_OPTIONS)
# Devices take too long for the longer loops that PLAIT_TEST_ALL gives a test, so with that each case
# just runs once.
ON_GPU = PLAIT_TEST_ALL= $(PYTEST) $(if $(PLAIT_TEST_ALL),--whole)
# Where there is a CUDA toolkit, this puts mocks of NVIDIA's libraries on the loader's path.
WITH_MOCKS = . $(abspath $(BUILD))/tests/cuda-environment
WITH_CANN_MOCK = ASCEND_HOME_PATH=$(abspath $(BUILD))/tests/mocks/cann/current PLAIT_TEST_ASCEND=mock
WITH_CCACHE := -DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DCMAKE_CXX_FLAGS='-Xclang -fno-pch-timestamp'
build_preset = cmake --preset $(1) --log-level=WARNING $(WITH_CCACHE) && \
  cmake --build --preset $(1) --parallel $(JOBS)
BUNDLE := $(CURDIR)/dist/plait-gpu
BENCH = TORCH_PYTHON=$(TORCH_PYTHON) $(RUN) bench/run.py --programs $(BUILD)/bench

# The seed of the heavy suites' samples follows the commit's contents, so each case gets its turn.
ifndef PLAIT_TEST_SAMPLE
export PLAIT_TEST_SAMPLE := $(shell git rev-parse 'HEAD^{tree}' 2>/dev/null | cksum | cut -d' ' -f1)
endif
export CCACHE_DIR ?= $(CACHE)/ccache
export POCL_CACHE_DIR ?= $(CACHE)/pocl
# The tests start many interpreters, which would each compile every module that they import.
unexport PYTHONDONTWRITEBYTECODE
export PYTHONPYCACHEPREFIX ?= $(CACHE)/bytecode
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_SLOPPINESS := pch_defines,time_macros,include_file_mtime,include_file_ctime

# Longest first. Each keeps about one core busy, so `make test` runs them side by side.
ifdef PLAIT_TEST_ALL
SUITES := test-opencl test-cuda test-python test-torch test-cpp test-sanitized test-ascend \
  test-bundle
else
SUITES := test-sanitized test-python test-cpp test-torch test-opencl test-cuda test-ascend
endif

.PHONY: build demo chat test $(SUITES) test-bundle test-gpus test-nvidia test-npu test-all fuzz gpu-bundle onnx-score
.PHONY: bench bench-models bench-products bench-training bench-calls bench-lm bench-paddle
.PHONY: lint format wheel system test-tools configure package torch

build: package test-tools
	cmake --build $(BUILD) --parallel $(JOBS)

demo: package
	$(RUN) examples/rank_sentences.py

chat: package
	$(RUN) -m plait chat HuggingFaceTB/SmolLM2-360M-Instruct --quantize q4_0

test: build
	@echo "This run's samples are those of PLAIT_TEST_SAMPLE=$(PLAIT_TEST_SAMPLE)"
	$(MAKE) $(SUITES) --jobs=$(JOBS) --keep-going --output-sync JOBS=1 \
	  $(addprefix --old-file=,system test-tools package build)

test-cpp: build
	$(WITH_MOCKS); MOCK_REPORT=/dev/null \
	  ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure --no-tests=error \
	  $(if $(PLAIT_TEST_ALL),,--exclude-regex 'GpuRandomGraphs.*[1-3]/(cuda|opencl)')

test-python: build
	$(PYTEST)

test-torch: package torch
	$(WITH_MODULES) $(TORCH_PYTHON) -m pytest $(PYTEST_OPTIONS) tests/torch $(addprefix -n,$(filter-out 1,$(JOBS)))

test-gpus: test-opencl test-cuda

test-opencl: build
	$(ON_GPU) --device=opencl

test-cuda: build
	$(WITH_MOCKS); if [ -n "$$PLAIT_TEST_CUDA" ]; then $(ON_GPU) --device=cuda; fi

test-ascend: build
	$(WITH_CANN_MOCK) $(ON_GPU) --device=ascend

# The benchmarks of the bundle need PyTorch's build for CUDA, so only its checks run on the mocks.
# They run apart from PyTorch, whose packages bring a real NVRTC that the mock driver cannot serve.
test-bundle: build
	$(MAKE) gpu-bundle BUNDLE_PYTHON=$(PYTHON) BUNDLE=$(abspath $(BUILD))/plait-gpu
	tar --extract --file $(BUILD)/plait-gpu.tar.xz --directory $(BUILD)
	$(WITH_MOCKS); if [ -n "$$PLAIT_TEST_CUDA" ]; then $(VENV)/bin/python $(BUILD)/plait-gpu/run_all.py \
	  --only devices --only operators --one-in 30 --patience 30; fi
	$(TORCH_PYTHON) $(BUILD)/plait-gpu/run_all.py --only weights --patience 30

test-sanitized: $(VENV)/ready test-tools
	$(call build_preset,quick)
	ctest --preset quick --parallel $(JOBS)
	$(RUN) tests/fuzz/run.py build-quick/tests/plait_fuzz --quick

fuzz: build
	$(call build_preset,fuzz)
	ctest --preset fuzz --parallel $(JOBS)
	$(RUN) tests/fuzz/run.py build-fuzz/tests/plait_fuzz --jobs $(JOBS) $(FUZZ_OPTIONS)
	PLAIT_TEST_GRAPHS=20000 ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure \
	  --timeout 0 --tests-regex 'Shard/RandomGraphs.Agree'

# On a real GPU.
test-nvidia: build
	PLAIT_TEST_CUDA=device $(BUILD)/tests/plait_tests --gtest_brief=1 --gtest_filter='On/Gpu*/cuda'
	PLAIT_TEST_CUDA=device $(PYTEST) --device=cuda --whole

# On a real NPU, once CANN's set_env.sh has been sourced.
test-npu: package
	$(PYTEST) --device=ascend --whole

test-all: torch $(LLAMA_VENV)/ready $(LIBRARIES_VENV)/ready $(PADDLE_VENV)/ready $(ZOO)/ready
	PLAIT_TEST_ALL=1 TORCH_PYTHON=$(TORCH_PYTHON) LLAMA_PYTHON=$(LLAMA_VENV)/bin/python \
	  LIBRARIES_PYTHON=$(LIBRARIES_VENV)/bin/python PADDLE_PYTHON=$(PADDLE_VENV)/bin/python \
	  ZOO_PATH=$(ZOO) $(MAKE) test PYTEST_OPTIONS='-m ""'

onnx-score: package
	$(RUN) tools/onnx_score.py $(SCORE_OPTIONS)

bench: package test-tools torch $(PEERS_VENV)/ready $(ZOO)/ready
	cmake --build $(BUILD) --target fma_peak read_bandwidth task_times
	PEERS_PYTHON=$(PEERS_VENV)/bin/python ZOO_PATH=$(ZOO) $(BENCH) $(BENCH_OPTIONS)

bench-models: package torch
	$(BENCH) --only published --rounds 3 $(BENCH_OPTIONS)

bench-products: package
	cmake --build $(BUILD) --target fma_peak
	$(BENCH) --only chains $(BENCH_OPTIONS)

bench-training: package torch
	$(BENCH) --only small-training --only compute $(BENCH_OPTIONS)

bench-lm: package $(LLAMA_VENV)/ready $(LLAMA_SERVER) $(LIBRARIES_VENV)/ready
	LLAMA_PYTHON=$(LLAMA_VENV)/bin/python LLAMA_SERVER=$(LLAMA_SERVER) \
	  LIBRARIES_PYTHON=$(LIBRARIES_VENV)/bin/python $(BENCH) --only lm --only lm-start \
	  --only lm-fidelity --only lm-serving --only finetuning $(BENCH_OPTIONS)

bench-paddle: package $(PADDLE_VENV)/ready
	PADDLE_PYTHON=$(PADDLE_VENV)/bin/python $(BENCH) --only paddle $(BENCH_OPTIONS)

bench-calls: package torch
	cmake --build $(BUILD) --target math_calls
	$(RUN) bench/suites/calls.py
	$(RUN) bench/suites/flat_math.py --math-calls $(BUILD)/bench/math_calls --torch-python $(TORCH_PYTHON) $(BENCH_OPTIONS)

lint: build
	clang-format-19 --dry-run --Werror $(CXX_FILES)
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	run-clang-tidy-19 -quiet -p $(BUILD) -j $(JOBS) -config-file .clang-tidy '/Unity/|$(CURDIR)/(bench|examples|src|tools)/'

format: package test-tools
	$(RUN) tools/generate.py
	clang-format-19 -i $(CXX_FILES)
	$(VENV)/bin/ruff format

wheel: system
	tools/wheel/build.sh $(PYTHON) dist $(WHEEL_ARCHITECTURE)

gpu-bundle: torch $(BUNDLE_VENV)/ready
	rm -rf $(BUNDLE) && mkdir -p $(BUNDLE)/models
	$(MAKE) build BUILD=$(BUILD)-bundle VENV=$(BUNDLE_VENV) SITE=$(BUNDLE)/site
	$(BUNDLE_VENV)/bin/pip install --quiet --no-deps --no-compile --target $(BUNDLE)/site \
	  $$(grep ml_dtypes requirements/development.txt)
	PYTHONPATH=$(CURDIR) $(TORCH_PYTHON) bench/models/gpu_models.py export $(BUNDLE)/models
	PYTHONPATH=$(CURDIR) $(TORCH_PYTHON) bench/models/gpu_decoders.py export $(BUNDLE)/models
	tools/gpu_bundle/pack.sh $(BUNDLE) $(BUILD)-bundle

# The importable package, in $(SITE).
package: configure
	cmake --build $(BUILD) --parallel $(JOBS) --target plait_command plait_runtime _core
	cmake --install $(BUILD) --prefix $(SITE) > /dev/null
	$(RUN) tools/declare_entry_points.py $(SITE)

configure: $(VENV)/ready
	cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING \
	  -DCMAKE_C_COMPILER=clang-19 -DCMAKE_CXX_COMPILER=clang++-19 $(WITH_CCACHE) \
	  -DPLAIT_WARNINGS_AS_ERRORS=ON -DPLAIT_BUILD_PYTHON=ON -DPython_EXECUTABLE=$(VENV)/bin/python

torch: $(if $(filter $(TORCH_VENV)/%,$(TORCH_PYTHON)),$(TORCH_VENV)/ready)

system:
	@tools/setup-system.sh --build-only

# The linters, MPI, an OpenCL driver, QEMU and a cross compiler.
test-tools: system
	@tools/setup-system.sh

$(VENV)/ready: REQUIREMENTS := development
$(TORCH_VENV)/ready: REQUIREMENTS := exporters
$(PEERS_VENV)/ready: REQUIREMENTS := peers
$(LLAMA_VENV)/ready: REQUIREMENTS := llama
$(LIBRARIES_VENV)/ready: REQUIREMENTS := libraries
$(PADDLE_VENV)/ready: REQUIREMENTS := paddle
$(BUNDLE_VENV)/ready: REQUIREMENTS := bundle
$(BUNDLE_VENV)/ready: PYTHON := $(BUNDLE_PYTHON)
$(sort $(VENV)/ready $(TORCH_VENV)/ready $(PEERS_VENV)/ready $(LLAMA_VENV)/ready \
  $(LIBRARIES_VENV)/ready $(PADDLE_VENV)/ready $(BUNDLE_VENV)/ready): | system
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile --requirement requirements/$(REQUIREMENTS).txt
	touch $@

# These packages lie apart, since Hugging Face's models would import torchvision in every test.
$(ZOO)/ready: | torch
	$(TORCH_PYTHON) -m pip install --quiet --no-compile --no-deps --upgrade --target $(@D) \
	  --requirement requirements/zoo.txt
	touch $@

$(LLAMA_SERVER): | $(VENV)/ready
	tools/build_llama_server.sh $(VENV)/bin/python $(@D)
