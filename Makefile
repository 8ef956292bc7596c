# Each target sets up what it needs in .venv. Choose the interpreter with PYTHON=python3.14.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BUILD_INPUTS := pyproject.toml setup.py $(wildcard src/lanewise/native/* src/lanewise/native/*/*)

AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo)
APT_INSTALL := $(AS_ROOT) apt-get install -qqy --no-install-recommends
PYTEST := $(BIN)/pytest -q -n auto --dist worksteal
# Bytecode is written as modules are first imported, since few of PyTorch's and JAX's ever are.
unexport PYTHONDONTWRITEBYTECODE

# Each of these shows a process one OpenCL driver, as opencl:0. Intel's comes from PyPI.
ICDS := /etc/OpenCL/vendors
POCL := OCL_ICD_VENDORS=$(ICDS)/pocl.icd
INTEL := OCL_ICD_VENDORS="$(abspath $(VENV))/lib/libintelocl.so"
RUSTICL := OCL_ICD_VENDORS=$(ICDS)/rusticl.icd RUSTICL_ENABLE=llvmpipe
HAS_INTEL := $(filter x86_64,$(shell uname -m))
# What drivers most often get wrong, and the small devices that only PoCL can pretend to be.
DRIVER_TESTS := tests/gpu tests/kernels/test_cooperation.py tests/kernels/test_reported_faults.py \
	tests/host/test_ufuncs_on_the_host.py -k "small or limits_are_refused or \
	opencl and (barrier or atomic or integer or cooperation or lock or wait)"
WITHOUT_GPU := $(BIN)/python tools/without_gpu --gpus 90,80
CUDA_TESTS := --devices cuda -k "cuda:0 or cuda_driver or nvidia_hardware"

.PHONY: wheels test-windows test-arm
.PHONY: gpu-check gpu-wheels opencl-driver export-tools demo test test-drivers lint docs bench clean

demo: $(VENV)/installed-core
	$(BIN)/lanewise demo

# Intel's runtime compiles twice as fast as PoCL, so it gets the larger share.
test: $(VENV)/installed-test opencl-driver export-tools
	$(if $(HAS_INTEL),$(INTEL),$(POCL)) $(PYTEST) --devices cpu,opencl --quick
	$(WITHOUT_GPU) $(PYTEST) $(CUDA_TESTS) --quick
ifdef HAS_INTEL
	$(POCL) $(PYTEST) --devices opencl $(DRIVER_TESTS)
endif

# Every test that takes a device, on every OpenCL driver and on CUDA's stand-in. It is slow.
test-drivers: $(VENV)/installed-test opencl-driver export-tools
	@ls $(ICDS)/rusticl.icd >/dev/null 2>&1 || \
	{ $(AS_ROOT) apt-get update -qq && $(AS_ROOT) apt-get install -qqy mesa-opencl-icd; }
	$(POCL) $(PYTEST) --devices opencl -k opencl
ifdef HAS_INTEL
	$(INTEL) $(PYTEST) --devices opencl -k opencl
endif
	$(RUSTICL) $(PYTEST) --devices opencl -k opencl
	$(WITHOUT_GPU) $(PYTEST) $(CUDA_TESTS)

# Zig cross-builds these into dist/, for this version of Python. They need micromamba.
wheels: $(VENV)/installed-cross
	$(BIN)/python tools/systems/wheels.py

# TESTS may give pytest other arguments, such as TESTS="tests/cxx -k printf".
test-windows: $(VENV)/installed-cross
	@command -v wine >/dev/null || \
	{ $(AS_ROOT) apt-get update -qq && $(APT_INSTALL) wine wine64; }
	$(BIN)/python tools/systems/emulate.py windows $(TESTS)

test-arm: $(VENV)/installed-cross
	@{ command -v qemu-aarch64 && ls /usr/aarch64-linux-gnu/lib/libstdc++.so.6; } >/dev/null 2>&1 || \
	{ $(AS_ROOT) apt-get update -qq && $(APT_INSTALL) qemu-user libstdc++6-arm64-cross; }
	$(BIN)/python tools/systems/emulate.py arm $(TESTS)

$(VENV)/installed-cross: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/pip install -q --no-compile -e ".[cxx]" "setuptools>=77"
	touch $@

# PoCL runs OpenCL on the CPU.
opencl-driver:
	@ls $(ICDS)/pocl.icd >/dev/null 2>&1 || \
	{ $(AS_ROOT) apt-get update -qq && $(AS_ROOT) apt-get install -qqy pocl-opencl-icd; }

# Exported libraries are called from C++, under valgrind, and on emulated older processors.
# The stand-in driver needs the C++ compiler too.
export-tools: | opencl-driver
	@{ command -v c++ && command -v valgrind && command -v qemu-x86_64; } >/dev/null || \
	{ $(AS_ROOT) apt-get update -qq && $(AS_ROOT) apt-get install -qqy g++ valgrind qemu-user; }

lint: $(VENV)/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The tests' packages include the manual's, and two runs of pip must not overlap.
docs: $(VENV)/installed-$(if $(filter lint test,$(MAKECMDGOALS)),test,docs)
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build
	@echo "The manual is in build/site/index.html."

COMPARE := $(BIN)/python benchmarks/compare.py --rounds 5
bench: $(VENV)/installed-bench
	$(COMPARE) --workloads benchmarks/applications.py --apart layer_norm=0.6
	$(COMPARE) --workloads benchmarks/second_applications.py
	$(COMPARE) --workloads benchmarks/third_applications.py
	$(COMPARE)
	$(COMPARE) --workloads benchmarks/more_workloads.py
	$(COMPARE) --workloads benchmarks/collectives.py --engines lanewise,numba
	$(BIN)/python benchmarks/spellings.py
	$(BIN)/python benchmarks/cxx.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/latency.py
	$(BIN)/python benchmarks/exported.py
	$(BIN)/python benchmarks/sanitizer.py
	$(BIN)/python benchmarks/algorithms.py
	$(BIN)/python benchmarks/gradients.py
	$(BIN)/python benchmarks/application_gradients.py
	$(BIN)/python benchmarks/exchange.py
	$(BIN)/python benchmarks/library.py
	$(BIN)/python benchmarks/sass.py
	$(WITHOUT_GPU) $(BIN)/python benchmarks/gpu_launches.py

# For a machine with an NVIDIA GPU and no network. `make gpu-wheels`, elsewhere, fills WHEELS.
WHEELS ?= build/wheels
gpu-check:
	$(PYTHON) tools/gpu_check.py --wheels "$(WHEELS)"

gpu-wheels:
	$(PYTHON) tools/gpu_check.py --wheels "$(WHEELS)" --download

clean:
	rm -rf $(VENV) build dist src/*.egg-info src/lanewise/*.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-%: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/pip install -q --no-compile -e ".$(if $(filter core,$*),,[$*])"
	touch $@
