# `make fuzz` runs each libFuzzer target for FUZZ_SECONDS, under ASan and UBSan. It needs clang, so
# `make test` leaves it out. Corpora and failing inputs stay in $(BUILD)/fuzz, and a target that is
# given such a file runs that input alone.

FUZZ_SECONDS ?= 600
FUZZ_CXX ?= clang++
FUZZ_CC ?= clang
FUZZERS := fuzz-api fuzz-frames fuzz-values
.PHONY: fuzz $(FUZZERS) libfuzzer

fuzz: $(FUZZERS)

libfuzzer:
	@echo 'extern "C" int LLVMFuzzerTestOneInput() { return 0; }' \
	| $(FUZZ_CXX) -x c++ -fsanitize=fuzzer,address,undefined -o /dev/null - \
	|| { echo "Fuzzing needs clang 14 or later with its runtimes, and a shared or static libpython." \
	"On Debian 12: apt-get install clang libclang-rt-dev libpython3-dev" >&2; exit 1; }

$(BUILD)/fuzz/build.ninja: | $(STAMPS)/build googletest libfuzzer
	$(CMAKE) -B $(BUILD)/fuzz -DSTEPBOX_TESTS=ON -DSTEPBOX_FUZZ=ON -DCMAKE_C_COMPILER=$(FUZZ_CC) \
		-DCMAKE_CXX_COMPILER=$(FUZZ_CXX) -DCMAKE_CXX_FLAGS="-O1 $(SANITIZE) -fsanitize=fuzzer-no-link"

# Python and its libraries keep much until the process ends, so a leak shows only in the RSS limit.
fuzz-values: FUZZ_FLAGS := -detect_leaks=0 -max_len=4096
fuzz-values: export ASAN_OPTIONS := detect_leaks=0
fuzz-values: build $(STAMPS)/libraries $(STAMPS)/test

$(FUZZERS): fuzz-%: $(BUILD)/fuzz/build.ninja
	$(COMPILE) $(BUILD)/fuzz --target $*_fuzzer
	mkdir -p $(BUILD)/fuzz/corpus/$*
	FUZZ_SEEDS=$(BUILD)/fuzz/corpus/$* $(BUILD)/fuzz/tests/cpp/fuzz/$*_fuzzer $(BUILD)/fuzz/corpus/$* \
		-max_total_time=$(FUZZ_SECONDS) -malloc_limit_mb=64 -print_final_stats=1 \
		-artifact_prefix=$(BUILD)/fuzz/$*- $(FUZZ_FLAGS)
