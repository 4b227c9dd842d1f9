# Installs stepbox as users do, outside the checkout, and runs its main job there.

.PHONY: test-package test-sdist test-git-install

test-package: $(WHEEL)
	tests/package/install.sh $(PY) $(abspath $(WHEEL))/*.whl

# The sdist holds all that a build needs. This compiles the engine again. It starts from a copy,
# since the backend would search every environment in build/ for .gitignore files.
test-sdist: $(STAMPS)/build
	rm -rf $(BUILD)/sdist && mkdir -p $(BUILD)/sdist/source
	git ls-files -z | xargs -0 cp --parents -t $(BUILD)/sdist/source
	$(PY) -m build --sdist --no-isolation --outdir $(BUILD)/sdist $(BUILD)/sdist/source
	tests/package/install.sh $(PY) $(abspath $(BUILD))/sdist/*.tar.gz

# This sees only what is committed.
test-git-install: $(STAMPS)/venv
	tests/package/install.sh $(PY) git+file://$(CURDIR)
