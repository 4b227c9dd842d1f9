# Other kernels than this machine's. docs/reference/platforms.md says what has been run on each.

.PHONY: test-without-landlock test-qemu

LACKING = $(WITH_WHEEL) tests/security/outer_sandbox.py
NO_LANDLOCK := '{"landlock_create_ruleset": 38, "landlock_add_rule": 38, "landlock_restrict_self": 38}'

test-without-landlock: $(COLLECTED)
	$(LACKING) $(NO_LANDLOCK) -m pytest -q $(IN_PARALLEL) -m 'not (slow or heavy or alone)' \
		$(or $(SUITES),tests/security) $(ARGS)

# It takes an hour, so no tier has it.
ARCH ?= amd64
test-qemu: $(STAMPS)/build
	tests/machines/qemu.sh $(ARCH) build/qemu-$(ARCH) -m 'not (slow or heavy)' --timeout 3000 \
		$(or $(SUITES),tests/rollback tests/engine tests/security) $(ARGS)
