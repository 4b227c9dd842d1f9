# See docs/reference/performance.md. ARGS="steps sessions" runs some groups of rows, and
# AGAINST=COMMIT compares with that commit in place of the peers.

.PHONY: bench

# These two peers have wheels for only some interpreters. The table leaves out one that is missing.
$(STAMPS)/peers: | $(STAMPS)/venv
	-$(INSTALL) --only-binary :all: sandlock
	-$(INSTALL) --only-binary :all: pyeryx
	touch $@

COMMIT := $(if $(AGAINST),$(shell git rev-parse --short --verify '$(AGAINST)^{commit}'))
OTHER := $(if $(AGAINST),build/against/$(or $(COMMIT),$(error AGAINST=$(AGAINST) is no commit)))

build/against/%/wheel: | $(STAMPS)/build
	rm -rf $(@D) && mkdir -p $(@D)/source
	git archive $* | tar -x -C $(@D)/source
	MAKEFLAGS= $(PY) -m build --wheel --no-isolation --outdir $@ $(@D)/source

bench: build $(STAMPS)/bench $(STAMPS)/all $(STAMPS)/peers $(addsuffix /wheel,$(OTHER))
	$(if $(OTHER),$(call install_wheel,$(OTHER)/installed,$(OTHER)/wheel))
	PYTHONPATH=tests $(PY) -m bench $(addprefix --against=,$(OTHER:=/installed/bin/python)) $(ARGS)
