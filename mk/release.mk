# Wheels for users who should not have to compile, and a trial of the server in a container.

.PHONY: wheel test-client-install test-container

$(STAMPS)/wheel: | $(STAMPS)/venv
	$(INSTALL) auditwheel patchelf
	touch $@

# For this interpreter, and for systems whose C library is no older than this machine's. The second
# is the client, for every other system.
wheel: $(WHEEL) $(STAMPS)/wheel
	$(PY) -m auditwheel repair --wheel-dir dist $(WHEEL)/*.whl
	STEPBOX_CLIENT_ONLY=1 $(PY) -m build --wheel --no-isolation --outdir dist .

test-client-install: $(INSTALLED)
	PYTHONPATH=tests $(WITH_WHEEL) tests/package/client_install.py

# Needs root, runc and Docker's seccomp profile. On Debian: apt-get install runc
# golang-github-docker-docker-dev
SECCOMP_PROFILE ?= /usr/share/gocode/src/github.com/docker/docker/profiles/seccomp/default.json

test-container: build $(STAMPS)/all
	PYTHONPATH=tests $(PY) tests/package/container.py $(SECCOMP_PROFILE)
