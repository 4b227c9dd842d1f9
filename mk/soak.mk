# The endurance scenarios at full size, and the security suite after a rollback. `make soak` also
# measures how costs grow.

.PHONY: soak test-soak

test-soak: $(INSTALLED) | site-programs
	SOAK=long $(PYTEST) $(IN_PARALLEL) -rP -m slow tests/soak tests/rollback/test_model.py \
		tests/named/test_rolling.py $(ARGS)
	SECURITY=after-rollback $(PYTEST) $(IN_PARALLEL) tests/security $(ARGS)

soak: test-soak $(STAMPS)/bench
	PYTHONPATH=tests $(PY) -m bench growth
