# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
# The libFuzzer targets, each tests/fuzz/NAME_fuzz.c. They have objects of their own, made by clang.

FUZZ_ALL := $(patsubst tests/fuzz/%_fuzz.c,%,$(wildcard tests/fuzz/*_fuzz.c))
FUZZ_TARGETS ?= $(FUZZ_ALL)
FUZZ_TIME ?= 60
FUZZ_CC ?= clang

FUZZ_FLAGS := -O1 -gline-tables-only -Werror -fno-omit-frame-pointer \
	-fsanitize=address,undefined -fno-sanitize-recover=all
# These make runs repeatable and virtual hosts small, and let ASan see what is freed to a pool.
FUZZ_DEFINES := -Dclock_gettime=fuzz_clock_gettime -Dgetrandom=fuzz_getrandom \
	-D'HOST_MEMORY=(192 * KIB)' -DPOOL_MAX_SPARE=0
# Only the product's code is instrumented for libFuzzer's guidance and for coverage.
FUZZ_GUIDANCE := -fsanitize=fuzzer-no-link -fprofile-instr-generate -fcoverage-mapping
$(O)/fuzz/obj/tests/%.o: FUZZ_GUIDANCE :=

fuzz_objects = $(patsubst %.c,$(O)/fuzz/obj/%.o,$(sort $(wildcard $(1))))

FUZZ_COMMON := $(call fuzz_objects,tests/fuzz/input.c tests/fuzz/system.c)
$(O)/fuzz/product.a: $(LIBBRAID_OBJECTS:$(O)/obj/%=$(O)/fuzz/obj/%) \
	$(filter-out %/main.o,$(call fuzz_objects,qemu-device/*.c))

$(O)/fuzz/wire: $(call fuzz_objects,tests/fuzz/wire_*.c tests/nic/nic_host.c \
	tests/transport/virtual_network.c)
$(O)/fuzz/protocol: $(call fuzz_objects,tests/device/fake_device.c)
$(O)/fuzz/device $(O)/fuzz/vfio: $(call fuzz_objects,tests/fuzz/guest.c)
$(O)/fuzz/device: $(call fuzz_objects,tests/fuzz/device_objects.c)
$(O)/fuzz/settings: $(call fuzz_objects,tests/fuzz/settings_*.c tools/braid-sim/options.c \
	tools/braid-sim/tree.c)

$(FUZZ_ALL:%=$(O)/fuzz/%): $(O)/fuzz/%: $(O)/fuzz/obj/tests/fuzz/%_fuzz.o $(FUZZ_COMMON) \
		$(O)/fuzz/product.a
	$(FUZZ_CC) $(FUZZ_FLAGS) -fsanitize=fuzzer -fprofile-instr-generate -o $@ $(filter %.o,$^) \
		$(filter %.a,$^) -Wl,--as-needed -lcmocka -ljson-c -lseccomp $(NIC_LIBS)

$(O)/fuzz/obj/%.o: %.c tests/fuzz/fuzz.mk
	@mkdir -p $(@D)
	$(FUZZ_CC) $(BRAID_CFLAGS) $(FUZZ_FLAGS) $(FUZZ_DEFINES) $(FUZZ_GUIDANCE) -MMD -MP -c -o $@ $<

fuzz: test-packages
	$(if $(filter-out $(FUZZ_ALL),$(FUZZ_TARGETS)),\
		$(error FUZZ_TARGETS=$(FUZZ_TARGETS): choose from $(FUZZ_ALL)))
	@$(MAKE) --no-print-directory $(FUZZ_TARGETS:%=$(O)/fuzz/%)
	@/usr/bin/python3 -B tests/fuzz/campaign.py $(O)/fuzz $(FUZZ_TIME) $(FUZZ_TARGETS)

.PHONY: fuzz

-include $(wildcard $(O)/fuzz/obj/*/*.d $(O)/fuzz/obj/*/*/*.d)
