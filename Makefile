# Each target sets up all that it needs, in .venv and build/. See docs/internals/development.md.

.DEFAULT_GOAL := build
.PHONY: run test test-all test-programs clean

include mk/setup.mk
include $(filter-out mk/setup.mk,$(sort $(wildcard mk/*.mk)))

run: build
	$(PY) examples/agent_steps.py

# The two tiers. A part NAME is the target test-NAME.
FIRST_TIER := cpp library package client-install python without-landlock
SECOND_TIER := slow remote asan tsan old-client sdist differential oldest-libraries heavy-libraries \
	sandboxes $(addprefix python,$(OTHER_PYTHONS)) soak
PARTS ?= $(FIRST_TIER) $(SECOND_TIER)

# All that the first tier installs or compiles. With -j, these overlap.
test-programs: $(COLLECTED) cpp-tests library-hosts

# One part at a time even under -j, since a test that is marked `alone` needs that.
test: test-programs
	$(MAKE) -j1 $(addprefix test-,$(FIRST_TIER))

test-all:
	+@CI=true mk/run-parts.sh $(PARTS)

clean:
	rm -rf build dist python/stepbox/*.so python/stepbox/_keeper
