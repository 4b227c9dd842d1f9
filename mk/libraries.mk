# Libraries that the first tier leaves out. Each dependency group has an environment of its own.

.PHONY: test-heavy-libraries test-oldest-libraries test-sandboxes

# With pip, which heeds a machine's own settings for where torch's CPU build is.
$(addprefix $(BUILD)/,heavy/ready oldest/ready sandboxes/ready): $(BUILD)/%/ready: pyproject.toml \
		| $(STAMPS)/venv
	$(PY) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --upgrade pip
	$(@D)/bin/python -m pip install --quiet --group $*
	touch $@

# $(call test_with,GROUP) is followed by pytest's arguments.
test_with = $(BUILD)/$(1)/bin/python -m pip install --quiet --force-reinstall --no-deps $(WHEEL)/*.whl \
	&& $(BUILD)/$(1)/bin/python -m pytest -q

test-heavy-libraries: $(WHEEL) $(BUILD)/heavy/ready
	$(call test_with,heavy) -m heavy $(call files_marked,heavy) $(ARGS)

test-sandboxes: $(WHEEL) $(BUILD)/sandboxes/ready
	$(call test_with,sandboxes) tests/sandboxes $(ARGS)

# These releases have wheels for Python 3.10 to 3.12.
test-oldest-libraries: $(WHEEL) $(BUILD)/oldest/ready
	$(call test_with,oldest) tests/values --ignore tests/values/test_example.py $(ARGS)
