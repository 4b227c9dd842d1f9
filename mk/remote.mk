# The suites of the engine, the tools and the values again, as a client of a server.

.PHONY: test-remote test-old-client

REMOTE_SUITES ?= tests/engine tests/tools tests/values
AS_CLIENT = $(PYTEST) $(IN_PARALLEL) -p server.as_client $(REMOTE_SUITES)

test-remote: $(INSTALLED)
	$(AS_CLIENT) -m 'not (slow or heavy or alone)' $(ARGS)

# The first release's client and tests, against this server. Only pytest's own path has the old
# package, so the servers that it starts are the installed one.
OLD_RELEASE := f94c1ee
OLD := $(BUILD)/old-client
# It needs a parked thread to go on when an outsider sends SIGCONT, which only that release allows.
NOT_FOR_OLD_CLIENT := tests/engine/test_rollback.py::test_an_idle_worker_that_runs_is_killed_and_reported

test-old-client: $(INSTALLED)
	rm -rf $(OLD) && mkdir -p $(OLD)
	git archive --output $(OLD).tar $(OLD_RELEASE) && tar -xf $(OLD).tar -C $(OLD)
	cp tests/package/old_client.py $(OLD)/tests
	cd $(OLD) && $(AS_CLIENT) -p old_client -o pythonpath='tests python' \
		--deselect $(NOT_FOR_OLD_CLIENT) $(ARGS)
