# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause

VERSION := 0.1.0

O ?= build
PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
MPI_LIBDIR ?= $(LIBDIR)
KDIR ?= /lib/modules/$(shell uname -r)/build
CFLAGS ?= -O2 -g
# Unless CFLAGS is given, the provider is optimised as a whole: emulated guests pay for every call.
WHOLE_PROGRAM ?= $(if $(filter file,$(origin CFLAGS)),-O3 -flto=auto -fno-plt)

WARNINGS := -Wall -Wextra -Wno-unused-parameter -Wshadow -Wstrict-prototypes \
	-Wmissing-prototypes -Wvla
VERSION_DEFINES := -DBRAID_VERSION='"$(VERSION)"' \
	-DBRAID_MAJOR=$(word 1,$(subst ., ,$(VERSION))) -DBRAID_MINOR=$(word 2,$(subst ., ,$(VERSION)))
BRAID_CFLAGS := -std=gnu11 -I. -D_GNU_SOURCE $(VERSION_DEFINES) -fPIC \
	-fvisibility=hidden -fno-strict-aliasing -pthread $(WARNINGS)

objects = $(patsubst %.c,$(O)/obj/%.o,$(sort $(wildcard $(1))))

NIC := $(call objects,lib/*.c nic/*.c nic/*/*.c)
PROVIDER := $(call objects,provider/*.c provider/*/*.c collective/*.c)
SWITCH_CORE := $(call objects,collective/plan.c collective/switch/*.c)
SWITCH := $(SWITCH_CORE) $(call objects,tools/braid-switch/*.c provider/device/*.c)
PLUG_IN := $(patsubst %.o,%$(if $(WHOLE_PROGRAM),.whole).o,$(PROVIDER) $(NIC))
CONTROL := $(call objects,tools/braidctl/*.c provider/device/*.c)
QEMU_DEVICE := $(call objects,qemu-device/*.c)
SIMULATOR := $(call objects,tools/braid-sim/*.c lib/*.c nic/transport/*.c collective/member.c) \
	$(SWITCH_CORE)
BENCHMARKS := $(call objects,benchmarks/*.c)
MAN1 := qemu-device/braid-nic.1 tools/braid-sim/braid-sim.1 tools/braid-switch/braid-switch.1 \
	tools/braidctl/braidctl.1
PROGRAMS := $(addprefix $(O)/bin/,braid-nic braid-sim braid-switch braidctl)

# All that braid-cluster needs of a Debian or Ubuntu host.
CLUSTER_PACKAGES := python3 bubblewrap mmdebstrap gpg uidmap debian-archive-keyring
BUILD_PACKAGES := gcc libc6-dev libfabric-dev libjson-c-dev libnl-3-dev libpci-dev
BENCH_PACKAGES := $(BUILD_PACKAGES) libcmocka-dev openmpi-bin libopenmpi-dev iproute2 nftables \
	$(CLUSTER_PACKAGES)

NETLINK_INCLUDES ?= -isystem /usr/include/libnl3
MPI_INCLUDES = $(addprefix -isystem ,$(shell mpicc --showme:incdirs))

MPICC ?= mpicc
MPI_LIBRARY := $(if $(shell command -v $(MPICC)),$(O)/lib/libbraid-mpi.so)

all: $(O)/lib/libfabric/libbraid-fi.so $(PROGRAMS) $(MPI_LIBRARY)

COMPILE = $(CC) $(BRAID_CFLAGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

$(O)/obj/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(COMPILE)

$(O)/obj/%.whole.o: %.c Makefile
	@mkdir -p $(@D)
	$(COMPILE) $(WHOLE_PROGRAM)

# libfabric unloads providers at exit, when an unclosed soft NIC's thread may still be running.
$(O)/lib/libfabric/libbraid-fi.so: $(PLUG_IN)
	@mkdir -p $(@D)
	$(CC) -shared -pthread -Wl,-z,nodelete $(CFLAGS) $(WHOLE_PROGRAM) \
		$(LDFLAGS) -o $@ $^ -lfabric

$(O)/bin/braid-nic: $(QEMU_DEVICE) $(NIC)
	@mkdir -p $(@D)
	$(CC) -pthread $(CFLAGS) $(LDFLAGS) -o $@ $^ -ljson-c

$(O)/bin/braid-sim: $(SIMULATOR)
	@mkdir -p $(@D)
	$(CC) -pthread $(CFLAGS) $(LDFLAGS) -o $@ $^

$(O)/bin/braid-switch: $(SWITCH) $(NIC)
	@mkdir -p $(@D)
	$(CC) -pthread $(CFLAGS) $(LDFLAGS) -o $@ $^

$(O)/obj/tools/braidctl/%.o $(O)/tidy/tools/braidctl/%.ok: CPPFLAGS += $(NETLINK_INCLUDES)
$(O)/bin/braidctl: $(CONTROL) $(NIC)
	@mkdir -p $(@D)
	$(CC) -pthread $(CFLAGS) $(LDFLAGS) -o $@ $^ -lfabric -ljson-c -lnl-3 -lpci -ldl

# It suits only the MPI whose compiler made it.
$(O)/lib/libbraid-mpi.so: $(wildcard tools/braid-mpi/*.[ch] lib/*.h uapi/*.h) lib/error.c lib/parse.c \
		lib/system.c Makefile
	@mkdir -p $(@D)
	$(MPICC) $(BRAID_CFLAGS) $(CPPFLAGS) $(CFLAGS) -shared $(LDFLAGS) -o $@ $(filter %.c,$^) -lfabric

$(O)/benchmarks/%: $(O)/obj/benchmarks/%.o $(NIC) $(SWITCH_CORE) \
		$(call objects,provider/*.c provider/device/*.c provider/protocol/*.c collective/*.c)
	@mkdir -p $(@D)
	$(CC) -pthread $(CFLAGS) $(LDFLAGS) -o $@ $^

module:
	$(MAKE) -C kernel KDIR=$(KDIR) BRAID_VERSION=$(VERSION) O=$(abspath $(O))

# braid-cluster builds the guests' stack with their compilers, so it is installed with the source.
SOURCE := LICENSE LICENSES Makefile collective kernel lib nic provider qemu-device tools uapi
SHARE := $(PREFIX)/share/braid
# Quoted for spaces, and so with ~ expanded here.
staged = '$(subst <,,$(subst <~/,$(HOME)/,<$(DESTDIR)$(1)))'

install: install-stack
	rm -rf $(call staged,$(SHARE)/src)
	install -d $(call staged,$(SHARE)/src)
	tar -c --mode=u=rwX,go=rX --exclude='.*' --exclude=__pycache__ $(SOURCE) | \
		tar -xp --no-same-owner --touch -C $(call staged,$(SHARE)/src)
	ln -sf ../share/braid/src/tools/braid-cluster $(call staged,$(PREFIX)/bin)
	install -m 644 tools/cluster/braid-cluster.1 $(call staged,$(PREFIX)/share/man/man1)

install-stack: all
	install -D -t $(call staged,$(LIBDIR)/libfabric) $(O)/lib/libfabric/libbraid-fi.so
	install -D -t $(call staged,$(PREFIX)/bin) $(PROGRAMS)
	$(if $(MPI_LIBRARY),install -D -t $(call staged,$(MPI_LIBDIR)) $(MPI_LIBRARY))
	install -D -m 644 -t $(call staged,$(SHARE)) tools/wireshark/braid.lua
	install -D -m 644 -t $(call staged,$(PREFIX)/include/rdma) provider/fi_ext_braid.h
	install -D -m 644 -t $(call staged,$(PREFIX)/share/man/man1) $(MAN1)
	install -D -m 644 -t $(call staged,$(PREFIX)/share/man/man7) provider/fi_braid.7

uninstall:
	rm -rf $(call staged,$(SHARE))
	rm -f $(call staged,$(LIBDIR)/libfabric/libbraid-fi.so) \
		$(call staged,$(MPI_LIBDIR)/libbraid-mpi.so) \
		$(call staged,$(PREFIX)/include/rdma/fi_ext_braid.h) \
		$(call staged,$(PREFIX)/share/man/man7/fi_braid.7) \
		$(foreach name,$(notdir $(PROGRAMS)) braid-cluster,$(call staged,$(PREFIX)/bin/$(name)) \
			$(call staged,$(PREFIX)/share/man/man1/$(name).1))

# dpkg-buildpackage writes beside the source, so it is given a copy.
deb:
	@scripts/install-packages $(BUILD_PACKAGES) libopenmpi-dev build-essential debhelper dh-dkms
	rm -rf $(O)/deb
	mkdir -p $(O)/deb/braid-$(VERSION)
	cp -R $(SOURCE) debian Documentation README.md $(O)/deb/braid-$(VERSION)
	cd $(O)/deb/braid-$(VERSION) && env -u MAKEFLAGS -u O dpkg-buildpackage --build=binary --no-sign

demo:
	@scripts/install-packages $(CLUSTER_PACKAGES)
	@examples/demo $(O)/demo

bench: bench-speed
	@$(MAKE) --no-print-directory $(O)/benchmarks/registration $(O)/benchmarks/matching \
		$(O)/benchmarks/reduction $(O)/tests/programs/flows
	@$(O)/benchmarks/matching
	@$(O)/benchmarks/reduction
	@cd $(O)/benchmarks && $(CURDIR)/tools/braid-cluster run -n 1 --timeout 600 -- ./registration
	@benchmarks/multipath $(O)
	@benchmarks/simulate $(O)

clean:
	rm -rf $(O)

.PHONY: all module install install-stack uninstall deb demo bench clean
.SECONDARY: $(BENCHMARKS)

# An installed or packaged copy of the source has neither.
-include benchmarks/speed/speed.mk tests/tests.mk

-include $(patsubst %.o,%.d,$(sort $(NIC) $(PROVIDER) $(PLUG_IN) $(QEMU_DEVICE) $(SIMULATOR) \
	$(SWITCH) $(CONTROL) $(BENCHMARKS)))
