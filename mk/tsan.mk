# The host under ThreadSanitizer: the C++ tests, a C++ host, and a Python host. Workers are the
# release's, since the sanitizer's runtime cannot live with their forks and their confinement.

.PHONY: test-tsan

TSAN := $(abspath $(BUILD))/tsan
TSAN_SUITES ?= tests/tools tests/network $(addprefix tests/engine/test_,$(addsuffix .py, \
	between_steps file_rollback fork host limits pool rollback session))
# The runtime aborts when the child of a fork with threads starts a thread, as this test's does.
NOT_FOR_TSAN := tests/engine/test_host.py::test_a_forked_host_cannot_use_or_harm_what_it_inherited
# Reports go to files, so that one from a test's child process counts too. GCC 12's runtime needs
# the address space to be laid out without randomness.
UNDER_TSAN := TSAN_OPTIONS='log_path=$(TSAN)/reports/report die_after_fork=0 second_deadlock_stack=1' \
	setarch -R

$(TSAN)/build.ninja: mk/tsan.mk | $(STAMPS)/build googletest
	$(CMAKE) -B $(TSAN) -DSTEPBOX_TESTS=ON -DCMAKE_CXX_FLAGS="-O1 -g1 -fsanitize=thread"

test-tsan: $(TSAN)/build.ninja library $(STAMPS)/all
	$(COMPILE) $(TSAN) --target stepbox_tests api_tests _core
	rm -rf $(TSAN)/reports $(TSAN)/prefix && mkdir $(TSAN)/reports
	cmake --install $(BUILD) --prefix $(TSAN)/prefix > /dev/null
	cp -a $(TSAN)/prefix/lib*/stepbox-* $(TSAN)/tests/cpp
	$(call install_wheel,$(TSAN)/installed,$(WHEEL))
	cp --remove-destination $(TSAN)/_core.*.so $(TSAN)/installed/lib/*/site-packages/stepbox
	@status=0; set -x; \
	$(UNDER_TSAN) $(TSAN)/tests/cpp/stepbox_tests --gtest_brief=1 || status=1; \
	$(UNDER_TSAN) $(TSAN)/tests/cpp/api_tests --gtest_brief=1 || status=1; \
	$(UNDER_TSAN) env LD_PRELOAD=$$($(CXX) -print-file-name=libtsan.so) $(TSAN)/installed/bin/python \
		-m pytest -q -n 2 -m 'not (slow or heavy or alone)' $(TSAN_SUITES) \
		--deselect $(NOT_FOR_TSAN) $(ARGS) || status=1; \
	! grep -rh '' $(TSAN)/reports && exit $$status
