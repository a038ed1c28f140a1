# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
# The libFuzzer targets, each tests/fuzz/NAME_fuzz.c. They have objects of their own, made by clang.

FUZZ_ALL := $(patsubst tests/fuzz/%_fuzz.c,%,$(wildcard tests/fuzz/*_fuzz.c))
FUZZ_TARGETS ?= $(FUZZ_ALL)
FUZZ_TIME ?= 60
FUZZ_CC ?= clang

FUZZ_FLAGS := -O1 -gline-tables-only -Werror -fno-omit-frame-pointer \
	-fsanitize=address,undefined -fno-sanitize-recover=all
# Runs repeat, the virtual hosts are small, and the sanitizer sees what a pool takes back.
FUZZ_DEFINES := -Dclock_gettime=fuzz_clock_gettime -Dgetrandom=fuzz_getrandom \
	-D'HOST_MEMORY=(192 * KIB)' -DPOOL_MAX_SPARE=0
# Only the product guides the search, and counts as covered.
FUZZ_GUIDANCE := -fsanitize=fuzzer-no-link -fprofile-instr-generate -fcoverage-mapping
$(O)/fuzz/obj/tests/%.o: FUZZ_GUIDANCE :=

fuzz_objects = $(patsubst %.c,$(O)/fuzz/obj/%.o,$(sort $(wildcard $(1))))

FUZZ_COMMON := $(call fuzz_objects,tests/fuzz/input.c tests/fuzz/system.c lib/*.c)
FUZZ_NIC := $(call fuzz_objects,nic/*.c nic/transport/*.c)
FUZZ_FUNCTION := $(FUZZ_NIC) $(call fuzz_objects,tests/fuzz/guest.c \
	$(addprefix qemu-device/,function.c config_space.c dma.c report.c))

$(O)/fuzz/wire: $(FUZZ_NIC) $(call fuzz_objects,tests/fuzz/wire_*.c nic/link/fault*.c \
	tests/unit/nic_host.c tests/unit/virtual_network.c)
$(O)/fuzz/protocol: $(call fuzz_objects,provider/protocol/*.c provider/warn.c collective/*.c \
	$(addprefix provider/device/,cache.c copier.c describe.c dmabuf.c memory.c pin.c port.c ring.c) \
	tests/unit/fake_device.c)
$(O)/fuzz/switch: $(call fuzz_objects,collective/*.c collective/switch/*.c)
$(O)/fuzz/device: $(FUZZ_FUNCTION)
$(O)/fuzz/vfio: $(FUZZ_FUNCTION) $(call fuzz_objects,qemu-device/vfio_*.c)
$(O)/fuzz/settings: $(call fuzz_objects,tests/fuzz/settings_*.c nic/link/fault_spec.c \
	provider/fabric/settings.c provider/device/select.c provider/device/soft_list.c \
	qemu-device/options.c tools/braid-sim/options.c tools/braid-sim/tree.c)

$(FUZZ_ALL:%=$(O)/fuzz/%): $(O)/fuzz/%: $(O)/fuzz/obj/tests/fuzz/%_fuzz.o $(FUZZ_COMMON)
	$(FUZZ_CC) $(FUZZ_FLAGS) -fsanitize=fuzzer -fprofile-instr-generate -o $@ $^ \
		-Wl,--as-needed -lcmocka -ljson-c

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
