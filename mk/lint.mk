# The linters. With -j, they overlap.

.PHONY: lint lint-python lint-cpp format

SOURCES = $(shell find src include tests examples -name '*.cpp' -o -name '*.c' -o -name '*.h')

lint: lint-cpp lint-python

lint-python: $(STAMPS)/all $(STAMPS)/lint
	ruff check .
	ruff format --check .
	mypy
	lint-imports --no-cache

lint-cpp: $(STAMPS)/build $(STAMPS)/lint | googletest
	@clang-format --dry-run --Werror $(SOURCES)
	$(CMAKE) -B $(BUILD)/tidy -DSTEPBOX_TESTS=ON
	@$(PY) mk/tidy.py $(BUILD)/tidy $(filter-out %.h,$(SOURCES))

format: $(STAMPS)/lint
	ruff check --fix-only --quiet .
	ruff format --quiet .
	@clang-format -i $(SOURCES)
