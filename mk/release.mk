# Wheels for users who should not have to compile, and a trial of the server in a container.

.PHONY: wheel test-client-install test-container

$(STAMPS)/wheel: | $(STAMPS)/venv
	$(INSTALL) auditwheel patchelf
	touch $@

WHEEL_PYTHONS ?= 3.10 3.11 3.12 3.13 3.14

# The last one is the client, for every other system.
wheel: $(STAMPS)/build $(STAMPS)/wheel
	LAUNCHER=$$(command -v ccache) mk/wheels.sh $(PY) build/manylinux $(WHEEL_PYTHONS)
	STEPBOX_CLIENT_ONLY=1 $(PY) -m build --wheel --no-isolation --outdir dist .

test-client-install: $(INSTALLED)
	PYTHONPATH=tests $(WITH_WHEEL) tests/package/client_install.py

# Needs root, runc and Docker's seccomp profile. On Debian: apt-get install runc
# golang-github-docker-docker-dev
SECCOMP_PROFILE ?= /usr/share/gocode/src/github.com/docker/docker/profiles/seccomp/default.json

test-container: build $(STAMPS)/all
	PYTHONPATH=tests $(PY) tests/package/container.py $(SECCOMP_PROFILE)
