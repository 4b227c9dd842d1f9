# The long mode of tests/guards/test_differential.py. ARGS="--first-seed 20000" gives other programs.

.PHONY: differential test-differential

differential test-differential: build $(STAMPS)/test
	PYTHONPATH=tests $(PY) -m guards.differential $(ARGS)
