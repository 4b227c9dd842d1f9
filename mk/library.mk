# The library for C++ hosts, as a host gets it: installed, then moved, then found by CMake.

.PHONY: library library-hosts test-library

HOSTS := $(BUILD)/library

# After the wheel, which uses the same build folder.
library: $(WHEEL)
	$(COMPILE) $(BUILD) --target stepbox

library-hosts: library | googletest
	rm -rf $(HOSTS)/first $(HOSTS)/moved
	cmake --install $(BUILD) --prefix $(abspath $(HOSTS))/first > /dev/null
	mv $(HOSTS)/first $(HOSTS)/moved
	cmake -G Ninja --log-level=WARNING -S tests/cpp/installed -B $(HOSTS)/host \
		-DCMAKE_PREFIX_PATH=$(abspath $(HOSTS))/moved
	$(COMPILE) $(HOSTS)/host

test-library: library-hosts $(STAMPS)/libraries
	$(HOSTS)/host/example/agent_steps > $(HOSTS)/output
	grep -F 'The shares are worth 130.' $(HOSTS)/output
	$(HOSTS)/host/api_tests --gtest_brief=1
