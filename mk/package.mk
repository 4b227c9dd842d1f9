# Installs stepbox as users do, outside the checkout, and runs its main job there.

.PHONY: test-package test-sdist test-git-install

test-package: $(WHEEL)
	tests/package/install.sh $(PY) $(abspath $(WHEEL))/*.whl

# The sdist holds all that a build needs. This compiles the engine again.
test-sdist: $(STAMPS)/build
	rm -rf $(BUILD)/sdist
	$(PY) -m build --sdist --no-isolation --outdir $(BUILD)/sdist .
	tests/package/install.sh $(PY) $(abspath $(BUILD))/sdist/*.tar.gz

# This sees only what is committed.
test-git-install: $(STAMPS)/venv
	tests/package/install.sh $(PY) git+file://$(CURDIR)
