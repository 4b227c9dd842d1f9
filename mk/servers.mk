# A real MCP server for the tests of code mode. It needs the first SDK, and so an environment of its own.

build/old-sdk/ready: pyproject.toml | $(STAMPS)/venv
	$(PY) -m uv venv --quiet --clear --python $(PY) $(@D)
	$(PY) -m uv pip install --quiet --python $(@D)/bin/python --group old-sdk
	touch $@

$(INSTALLED): | build/old-sdk/ready
