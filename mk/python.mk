# pytest, against the installed wheel. SUITES narrows test-python, and ARGS goes to pytest.

.PHONY: test-python test-slow site-programs

# Twice the cores, since many tests wait for a time limit.
WORKERS ?= $(shell echo $$((2 * $$(nproc))))
PYTEST = $(WITH_WHEEL) -m pytest -q
IN_PARALLEL = -n $(WORKERS) --dist worksteal
# To collect every file takes long, and needs every package.
files_marked = $(shell grep -rlw --include='test_*.py' pytest.mark.$(1) tests)

# One collection fills the caches of bytecode, which the workers would otherwise all make at once.
COLLECTED := $(BUILD)/installed/collected
$(COLLECTED): $(INSTALLED)
	$(PYTEST) --collect-only -q $(SUITES) > $@.log || { cat $@.log; exit 1; }
	touch $@

# Status 5 means that ARGS chose none of the tests that run alone.
test-python: $(COLLECTED)
	$(PYTEST) $(IN_PARALLEL) -m 'not (slow or heavy or alone)' $(SUITES) $(ARGS)
	$(PYTEST) -m alone $(call files_marked,alone) $(ARGS) || [ $$? = 5 ]

site-programs:
	@command -v chromium > /dev/null && command -v runsc > /dev/null \
	&& PATH="$$PATH:/usr/sbin" command -v nginx > /dev/null \
	|| { apt-get update -qq && apt-get install -y -qq --no-install-recommends chromium nginx runsc; }

# By file, so that the tests of Ray share one cluster.
test-slow: $(INSTALLED) | site-programs
	$(PY) -m uv pip install --quiet --python $(BUILD)/installed/bin/python --group browser
	$(PYTEST) -n $(WORKERS) --dist loadfile -m slow $(call files_marked,slow) $(ARGS)

# test-python3.13 and so on: the suites that depend on the interpreter, with a build of its own.
THIS_PYTHON = $(shell $(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])')
OTHER_PYTHONS = $(filter-out $(THIS_PYTHON),3.10 3.11 3.12 3.13 3.14 3.15)
PYTHON_SUITES ?= $(addprefix tests/,cli engine guards judge named rollback saving scripts server \
	values security/test_refusal_oracles.py integrations/test_prompt.py)

test-python3.%:
	python=$$(mk/find-python.sh 3.$* $(CURDIR)/build/python3.$*/conda) && \
	$(MAKE) -j2 PYTHON=$$python VENV=build/python3.$*/venv BUILD=build/python3.$* \
		SUITES="$(PYTHON_SUITES)" test-python
