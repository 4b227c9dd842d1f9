# The virtual environment, a build whose files land in python/stepbox, and the wheel of that build.

PYTHON ?= python3
VENV ?= .venv
BUILD ?= build/dev
STAMPS := $(VENV)/stamps
PY := $(abspath $(VENV))/bin/python
INSTALL := $(PY) -m uv pip install --quiet --python $(PY)
CMAKE := cmake -G Ninja -DPython_EXECUTABLE=$(PY) --log-level=WARNING \
	$(if $(shell command -v ccache),-DCMAKE_CXX_COMPILER_LAUNCHER=ccache)
# Without the flags, since Ninja would take them for a share in the jobs of make -j.
COMPILE := MAKEFLAGS= cmake --build
export PATH := $(abspath $(VENV))/bin:$(PATH)
# Without caches, each of the many test processes would compile the frameworks again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: build

$(STAMPS)/venv:
	$(PYTHON) -m venv $(VENV)
	$(PY) -m pip install --quiet uv
	echo $(CURDIR)/python > "$$($(PY) -c 'import site; print(site.getsitepackages()[0])')/stepbox.pth"
	printf '#!/bin/sh\nexec "%s" -m stepbox "$$@"\n' $(PY) > $(VENV)/bin/stepbox
	chmod +x $(VENV)/bin/stepbox
	mkdir -p $(STAMPS) && touch $@

# Byte-compiled now, because confined code cannot write the caches. Installs take turns, and the
# compiler should not wait for this one.
$(STAMPS)/libraries $(STAMPS)/bench: $(STAMPS)/%: pyproject.toml | $(STAMPS)/build
	$(INSTALL) --compile-bytecode --group $*
	touch $@

$(STAMPS)/build $(STAMPS)/test $(STAMPS)/lint: $(STAMPS)/%: pyproject.toml | $(STAMPS)/venv
	$(INSTALL) --group $*
	touch $@

# The other extras' packages need Python 3.11, and Ray has no wheel for 3.15.
EXTRAS_OF_3_10 := client dspy openai-agents opentelemetry sentry serve smolagents
EXTRAS_OF_3_15 := $(EXTRAS_OF_3_10) fastmcp langchain mcp parquet pydantic-ai
VENV_VERSION = $(shell $(PY) -c 'import sys; print("%d_%d" % sys.version_info[:2])')
EXTRAS = $(or $(addprefix --extra=,$(EXTRAS_OF_$(VENV_VERSION))),--all-extras)

$(STAMPS)/all: $(STAMPS)/libraries $(STAMPS)/test
	$(INSTALL) $(EXTRAS) -r pyproject.toml --group frameworks
	touch $@

$(BUILD)/build.ninja: | $(STAMPS)/build
	$(CMAKE) -B $(BUILD) -DCMAKE_BUILD_TYPE=Release -DSTEPBOX_IN_PLACE=ON

build: $(BUILD)/build.ninja
	$(COMPILE) $(BUILD)

# The package's own backend, on the objects of `make build`, so nothing is compiled twice.
WHEEL := $(BUILD)/wheel
PACKAGE_FILES := $(shell find python src include cmake -name __pycache__ -prune -o \
	-name '*.so' -o -name _keeper -o -type f -print)

# It has the list of files, so that a removed file renews the wheel too.
$(BUILD)/package-files: build
	@echo $(PACKAGE_FILES) | cmp -s - $@ || echo $(PACKAGE_FILES) > $@

$(WHEEL): $(BUILD)/package-files $(PACKAGE_FILES) CMakeLists.txt pyproject.toml README.md
	rm -rf $@
	MAKEFLAGS= $(PY) -m build --wheel --no-isolation --outdir $@ -Cbuild-dir=$(BUILD) .

# $(call install_wheel,FOLDER,WHEEL) makes an environment with the wheel and the packages of $(VENV).
# Their files are hard links, so it takes seconds, and $(VENV) goes on seeing the checkout.
define install_wheel
	rm -rf $(1)
	$(PY) -m venv --without-pip $(1)
	cp -al $(VENV)/lib $(1) 2>/dev/null || cp -a $(VENV)/lib $(1)
	cp $(VENV)/bin/uv $(1)/bin
	rm $(1)/lib/*/site-packages/stepbox.pth
	$(PY) -m uv pip install --quiet --python $(1)/bin/python --no-deps $(2)/*.whl
	$(1)/bin/python -m compileall -q $(1)/lib/*/site-packages/stepbox
endef

INSTALLED := $(BUILD)/installed/ready
WITH_WHEEL := PATH="$(abspath $(BUILD))/installed/bin:$$PATH" $(abspath $(BUILD))/installed/bin/python

$(INSTALLED): $(WHEEL) $(STAMPS)/all
	$(call install_wheel,$(@D),$(WHEEL))
	touch $@
