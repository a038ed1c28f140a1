# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
# Builds $(O)/kernel/RELEASE/braid.ko for the kernel in KDIR, and writes nothing in this directory.
# C=2 runs sparse as well; WERROR=1 makes warnings errors.

KDIR ?= /lib/modules/$(shell uname -r)/build
O ?= ../build

# Kbuild would take O for the kernel's own output directory, so O is not passed on.
MAKEOVERRIDES := $(filter-out O=%,$(MAKEOVERRIDES))

# On Debian `make kernelrelease` differs from `uname -r`, but this header agrees with it.
RELEASE := $(shell cut -s -d '"' -f 2 $(KDIR)/include/generated/utsrelease.h 2>/dev/null)
ifeq ($(RELEASE),)
$(error $(KDIR) holds no kernel headers: install them (linux-headers-RELEASE), or set KDIR)
endif

BUILD := $(abspath $(O))/kernel/$(RELEASE)

# Before Linux 6.13 Kbuild writes beside the sources, so it builds from symbolic links to them.
module:
	@mkdir -p $(BUILD)
	@ln -sf -t $(BUILD) $(abspath Kbuild $(wildcard *.[ch]) ../uapi)
	$(MAKE) -C $(KDIR) M=$(BUILD) modules

.PHONY: module
