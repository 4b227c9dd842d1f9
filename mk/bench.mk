# See docs/reference/performance.md. ARGS="steps sessions" runs some groups of rows.

.PHONY: bench

# These two peers have wheels for only some interpreters. The table leaves out one that is missing.
$(STAMPS)/peers: | $(STAMPS)/venv
	-$(INSTALL) --only-binary :all: sandlock
	-$(INSTALL) --only-binary :all: pyeryx
	touch $@

bench: build $(STAMPS)/bench $(STAMPS)/all $(STAMPS)/peers
	PYTHONPATH=tests $(PY) -m bench $(ARGS)
