# The C++ tests, plain and under ASan and UBSan. GCC brings the runtimes of both.

SANITIZE := -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS

.PHONY: cpp-tests test-cpp test-asan googletest

# Where this cannot install it, tests/cpp/CMakeLists.txt downloads it.
googletest:
	@if [ ! -e /usr/include/gtest/gtest.h ] && [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; \
	then apt-get update -qq && apt-get install -y -qq libgtest-dev; fi

$(BUILD)/cpp/build.ninja: TEST_FLAGS := -D_GLIBCXX_ASSERTIONS
$(BUILD)/asan/build.ninja: TEST_FLAGS := $(SANITIZE)
$(BUILD)/cpp/build.ninja $(BUILD)/asan/build.ninja: mk/cpp.mk | $(STAMPS)/build googletest
	$(CMAKE) -B $(@D) -DSTEPBOX_TESTS=ON -DCMAKE_CXX_FLAGS="$(TEST_FLAGS)"

cpp-tests: $(BUILD)/cpp/build.ninja
	$(COMPILE) $(BUILD)/cpp --target stepbox_tests

test-cpp: cpp-tests
	ctest --test-dir $(BUILD)/cpp --output-on-failure

test-asan: $(BUILD)/asan/build.ninja
	$(COMPILE) $(BUILD)/asan --target stepbox_tests
	ctest --test-dir $(BUILD)/asan --output-on-failure
