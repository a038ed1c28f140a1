# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
# Builds, installs and packages Braid. All output goes under $(O).

VERSION := 0.1.0

O ?= build
PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
MPI_LIBDIR ?= $(LIBDIR)
# libibverbs reads only /etc/libibverbs.d, which an installation in a private prefix leaves alone.
SYSCONFDIR ?= $(if $(filter /usr /usr/local,$(PREFIX)),,$(PREFIX))/etc
# The system's libibverbs, at the path that it has where Braid runs.
LIBIBVERBS ?= $(abspath $(or $(filter /%,$(shell $(CC) -print-file-name=libibverbs.so.1)), \
	/usr/lib/$(shell $(CC) -print-multiarch)/libibverbs.so.1))
KDIR ?= /lib/modules/$(shell uname -r)/build
CFLAGS ?= -O2 -g
# Unless CFLAGS is given, the provider is built with link-time optimisation, because function calls
# are slow in emulated guests. SLP vectorisation is off, because it loads as one vector two fields
# that were just stored one by one, which stalls the CPU several times for each message.
WHOLE_PROGRAM ?= $(if $(filter file,$(origin CFLAGS)),-O3 -flto=auto -fno-plt \
	-fno-tree-slp-vectorize)

WARNINGS := -Wall -Wextra -Wno-unused-parameter -Wshadow -Wstrict-prototypes \
	-Wmissing-prototypes -Wvla
VERSION_DEFINES := -DBRAID_VERSION='"$(VERSION)"' \
	-DBRAID_MAJOR=$(word 1,$(subst ., ,$(VERSION))) -DBRAID_MINOR=$(word 2,$(subst ., ,$(VERSION)))
BRAID_CFLAGS := -std=gnu11 -I. -D_GNU_SOURCE $(VERSION_DEFINES) -fPIC \
	-fvisibility=hidden -fno-strict-aliasing -pthread $(WARNINGS)

objects = $(patsubst %.c,$(O)/obj/%.o,$(sort $(wildcard $(1))))

# libbraid is a private archive. It includes the layers below it, so a front end links nothing else.
LIBBRAID_OBJECTS := $(call objects,util/*.c nic/*/*.c collective/*.c collective/*/*.c libbraid/*/*.c)
LIBBRAID := $(O)/obj/libbraid.a
NIC_LIBS := -lnettle -ldl
PROVIDER := $(call objects,provider/libfabric/*.c)
with_libbraid = $(patsubst %.o,%$(if $(WHOLE_PROGRAM),.whole).o,$(1) \
	$(filter-out $(O)/obj/collective/switch/%,$(LIBBRAID_OBJECTS)))
PLUG_IN := $(call with_libbraid,$(PROVIDER))
VERBS := $(call with_libbraid,$(call objects,provider/verbs/*.c))
NCCL := $(call with_libbraid,$(call objects,provider/nccl/*.c))
FRONT := $(call objects,provider/verbs/front/*.c)
SWITCH := $(call objects,tools/braid-switch/*.c)
CONTROL := $(call objects,tools/braidctl/*.c)
RUNNER := $(call objects,tools/braid-run/*.c)
QEMU_DEVICE := $(call objects,qemu-device/*.c)
SIMULATOR := $(call objects,tools/braid-sim/*.c)
BENCHMARKS := $(call objects,benchmarks/*.c)
MAN1 := qemu-device/braid-nic.1 tools/braid-sim/braid-sim.1 tools/braid-switch/braid-switch.1 \
	tools/braid-run/braid-run.1 tools/braidctl/braidctl.1
MAN7 := $(wildcard provider/*/*.7)
PROGRAMS := $(addprefix $(O)/bin/,braid-nic braid-run braid-sim braid-switch braidctl)

VERBS_SONAME := libbraid-verbs.so.1
VERBS_ABIS := $(shell sed -n '/define KNOWN_ABIS/s/[^0-9 ]//gp' provider/verbs/rdma_core.c)
# These are relative to the library directory. libibverbs loads a provider by the name with its ABI.
VERBS_FILES := $(VERBS_SONAME) braid/verbs/libbraid-front.so braid/verbs/libibverbs.so.1
VERBS_LINKS := libbraid-verbs.so braid/verbs/libibverbs.so \
	$(VERBS_ABIS:%=libibverbs/libbraid-rdmav%.so)
VERBS_LIBRARIES := $(addprefix $(O)/lib/,$(VERBS_FILES) $(VERBS_LINKS))

# braid-run puts braid/nccl on the library path, where it hides no other library.
NCCL_FILE := libnccl-net-braid.so
NCCL_LINKS := braid/nccl/libnccl-net-braid.so braid/nccl/librccl-net-braid.so
NCCL_LIBRARIES := $(addprefix $(O)/lib/,$(NCCL_FILE) $(NCCL_LINKS))

# The packages that braid-cluster needs on a Debian or Ubuntu host.
CLUSTER_PACKAGES := python3 bubblewrap mmdebstrap gpg uidmap debian-archive-keyring
BUILD_PACKAGES := gcc libc6-dev libfabric-dev libibverbs-dev libjson-c-dev libnl-3-dev libpci-dev \
	libseccomp-dev libsystemd-dev nettle-dev pkgconf \
	$(if $(filter x86_64,$(shell uname -m)),libipsec-mb-dev)
BENCH_PACKAGES := $(BUILD_PACKAGES) libcmocka-dev libisal-dev libssl-dev openmpi-bin libopenmpi-dev \
	iproute2 nftables perftest $(CLUSTER_PACKAGES)

NETLINK_INCLUDES ?= -isystem /usr/include/libnl3
MPI_INCLUDES = $(addprefix -isystem ,$(shell mpicc --showme:incdirs))

MPICC ?= mpicc
MPI_LIBRARY := $(if $(shell command -v $(MPICC)),$(O)/lib/libbraid-mpi.so)
# The component needs Open MPI 4.1 or 5.0 with its internal headers, which not every build installs.
OPEN_MPI := $(filter 4.1.% 5.0.%,$(shell $(MPICC) --showme:version 2> /dev/null))
COMPONENT_DIR := braid/openmpi-$(OPEN_MPI)
COMPONENT_INCLUDES := $(if $(OPEN_MPI),$(addprefix -isystem ,$(shell $(MPICC) --showme:incdirs) \
	$(if $(filter 5.%,$(OPEN_MPI)),$(shell pkg-config --variable=includedir pmix 2> /dev/null))))
COMPONENT := $(if $(OPEN_MPI),$(shell $(MPICC) -I. $(COMPONENT_INCLUDES) -M \
	provider/mpi/open_mpi/hook.c > /dev/null 2>&1 && echo $(O)/lib/$(COMPONENT_DIR)/mca_hook_braid.so))

all: $(O)/lib/libfabric/libbraid-fi.so $(PROGRAMS) $(MPI_LIBRARY) component verbs nccl

verbs: $(VERBS_LIBRARIES)

nccl: $(NCCL_LIBRARIES)

component: $(COMPONENT)

# A dependency file names its object through $(O), so that it holds however O is spelled next time.
COMPILE = $(CC) $(BRAID_CFLAGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP -MT '$$(O)/obj/$(*D)/$(@F)' \
	-c -o $@ $<

$(O)/obj/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(COMPILE)

$(O)/obj/%.whole.o: %.c Makefile
	@mkdir -p $(@D)
	$(COMPILE) $(WHOLE_PROGRAM)

$(LIBBRAID): $(LIBBRAID_OBJECTS)
$(O)/%.a:
	@mkdir -p $(@D)
	$(RM) $@
	$(AR) qcs $@ $^

# nodelete: libfabric unloads providers at exit, when a soft NIC's thread may still be running.
$(O)/lib/libfabric/libbraid-fi.so: $(PLUG_IN)
	@mkdir -p $(@D)
	$(CC) -shared -pthread -Wl,-z,nodelete $(CFLAGS) $(WHOLE_PROGRAM) \
		$(LDFLAGS) -o $@ $^ -lfabric $(NIC_LIBS)

$(O)/lib/$(NCCL_FILE): $(NCCL)
	@mkdir -p $(@D)
	$(CC) -shared -pthread -Wl,-z,nodelete,-soname,$(@F) $(CFLAGS) $(WHOLE_PROGRAM) \
		$(LDFLAGS) -o $@ $^ $(NIC_LIBS)

$(addprefix $(O)/lib/,$(NCCL_LINKS)): | $(O)/lib/$(NCCL_FILE)
	@mkdir -p $(@D)
	ln -sf ../../$(NCCL_FILE) $@

$(O)/lib/$(VERBS_SONAME): $(VERBS)
	@mkdir -p $(@D)
	$(CC) -shared -pthread -Wl,-z,nodelete,-soname,$(@F) $(CFLAGS) $(WHOLE_PROGRAM) \
		$(LDFLAGS) -o $@ $^ -libverbs $(NIC_LIBS)

$(O)/lib/libbraid-verbs.so: | $(O)/lib/$(VERBS_SONAME)
	ln -sf $(VERBS_SONAME) $@

$(O)/lib/libibverbs/libbraid-rdmav%.so: | $(O)/lib/$(VERBS_SONAME)
	@mkdir -p $(@D)
	ln -sf ../$(VERBS_SONAME) $@

$(FRONT) $(O)/tidy/provider/verbs/front/%.ok: BRAID_CFLAGS += -DBRAID_VERBS_SONAME='"$(VERBS_SONAME)"'
$(O)/lib/braid/verbs/libbraid-front.so: $(FRONT) provider/verbs/front/front.map
	@mkdir -p $(@D)
	$(CC) -shared -pthread -Wl,-z,nodelete,-soname,$(@F) $(CFLAGS) $(LDFLAGS) -o $@ $(FRONT) \
		-Wl,--version-script=$(filter %.map,$^) -ldl

# This library has no code. It depends on the front and then on the system's libibverbs, whose path
# it takes from the soname of an empty library. The loader requires it to define each version that a
# program asks of libibverbs, so it also defines those of releases to come.
$(O)/lib/braid/verbs/libibverbs.so.1: $(O)/lib/braid/verbs/libbraid-front.so
	{ seq -f 'IBVERBS_1.%g {};' 0 63; seq -f 'IBVERBS_PRIVATE_%g {};' 15 127; } \
		> $(O)/obj/libibverbs.map
	$(CC) -shared -Wl,-soname,$(LIBIBVERBS) $(LDFLAGS) -o $(O)/obj/libibverbs.so -x c /dev/null
	$(CC) -shared -Wl,-soname,$(@F),-rpath,'$$ORIGIN',--version-script=$(O)/obj/libibverbs.map \
		$(LDFLAGS) -o $@ -Wl,--no-as-needed $< $(O)/obj/libibverbs.so

# NCCL opens this name first.
$(O)/lib/braid/verbs/libibverbs.so: | $(O)/lib/braid/verbs/libibverbs.so.1
	ln -sf libibverbs.so.1 $@

$(O)/bin/braid-nic: $(QEMU_DEVICE) $(LIBBRAID)
	@mkdir -p $(@D)
	$(CC) -pthread $(CFLAGS) $(LDFLAGS) -o $@ $^ -ljson-c -lseccomp -lsystemd $(NIC_LIBS)

$(O)/obj/tools/braid-run/verbs.o $(O)/tidy/tools/braid-run/verbs.ok: \
	BRAID_CFLAGS += -DBRAID_SYSTEM_LIBIBVERBS='"$(LIBIBVERBS)"'
$(O)/bin/braid-run: $(RUNNER) $(LIBBRAID) | $(VERBS_LIBRARIES) $(NCCL_LIBRARIES)
$(O)/bin/braid-sim: $(SIMULATOR) $(LIBBRAID)
$(O)/bin/braid-run $(O)/bin/braid-sim:
	@mkdir -p $(@D)
	$(CC) -pthread $(CFLAGS) $(LDFLAGS) -o $@ $^ -ldl

$(O)/bin/braid-switch: $(SWITCH) $(LIBBRAID)
	@mkdir -p $(@D)
	$(CC) -pthread $(CFLAGS) $(LDFLAGS) -o $@ $^ -lsystemd $(NIC_LIBS)

$(O)/obj/tools/braidctl/%.o $(O)/tidy/tools/braidctl/%.ok: CPPFLAGS += $(NETLINK_INCLUDES)
$(O)/bin/braidctl: $(CONTROL) $(LIBBRAID)
	@mkdir -p $(@D)
	$(CC) -pthread $(CFLAGS) $(LDFLAGS) -o $@ $^ -lfabric -ljson-c -lnl-3 -lpci $(NIC_LIBS)

# This library works only with the MPI implementation whose mpicc built it.
$(O)/lib/libbraid-mpi.so: $(wildcard provider/mpi/*.[ch] provider/libfabric/fi_ext_braid.h) \
		$(LIBBRAID) $(O)/obj/mpicc-$(firstword $(shell command -v $(MPICC) | cksum))
	@mkdir -p $(@D)
	$(MPICC) $(BRAID_CFLAGS) $(CPPFLAGS) $(CFLAGS) -shared $(LDFLAGS) -o $@ $(filter %.c,$^) \
		$(LIBBRAID) -lfabric -ldl

# This file is new whenever MPICC names another program than before.
$(O)/obj/mpicc-%:
	@mkdir -p $(@D)
	@$(RM) $(O)/obj/mpicc-*
	@touch $@

# nodelete: Open MPI unloads the component while its tables still point into it.
# -mcx16: Open MPI's inline free lists use a 128-bit compare-and-swap.
$(O)/lib/$(COMPONENT_DIR)/mca_hook_braid.so: $(wildcard provider/mpi/open_mpi/*.[ch]) util/list.h
	@mkdir -p $(@D)
	$(MPICC) $(BRAID_CFLAGS) $(COMPONENT_INCLUDES) $(CPPFLAGS) $(CFLAGS) \
		$(if $(filter x86_64-%,$(shell $(MPICC) -dumpmachine)),-mcx16) \
		-shared -Wl,-z,nodelete $(LDFLAGS) -o $@ $(filter %.c,$^) -ldl

$(O)/benchmarks/checksum: LDLIBS += -lisal
$(O)/benchmarks/cipher: LDLIBS += -lcrypto
$(O)/benchmarks/%: $(O)/obj/benchmarks/%.o $(LIBBRAID)
	@mkdir -p $(@D)
	$(CC) -pthread $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS) -Wl,--as-needed $(NIC_LIBS)

module:
	$(MAKE) -C kernel KDIR=$(KDIR) BRAID_VERSION=$(VERSION) O=$(abspath $(O))

# braid-cluster builds the guests' stack with their compilers, so it is installed with the source.
SOURCE := LICENSE LICENSES Makefile collective kernel libbraid nic provider qemu-device tools uapi \
	util
SHARE := $(PREFIX)/share/braid
# A path under DESTDIR, quoted in case it has spaces. Quoting stops the shell from expanding a
# leading ~, so that is done here.
expanded = '$(subst <,,$(subst <~/,$(HOME)/,<$(1)))'
staged = $(call expanded,$(DESTDIR)$(1))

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
	$(if $(COMPONENT),install -D -t $(call staged,$(LIBDIR)/$(COMPONENT_DIR)) $(COMPONENT))
	install -D -m 644 -t $(call staged,$(SHARE)) tools/wireshark/braid.lua
	install -D -m 644 -t $(call staged,$(PREFIX)/include/rdma) provider/libfabric/fi_ext_braid.h
	install -D -m 644 -t $(call staged,$(PREFIX)/share/man/man1) $(MAN1)
	install -D -m 644 -t $(call staged,$(PREFIX)/share/man/man7) $(MAN7)
	install -D -m 644 -t $(call staged,$(PREFIX)/include/infiniband) provider/verbs/braiddv.h
	install -d $(foreach name,libibverbs braid/verbs braid/nccl,$(call staged,$(LIBDIR)/$(name))) \
		$(call staged,$(SYSCONFDIR)/libibverbs.d)
	for name in $(VERBS_FILES) $(NCCL_FILE); do \
		install $(O)/lib/$$name $(call staged,$(LIBDIR))/$$name || exit; done
	for name in $(VERBS_LINKS) $(NCCL_LINKS); do \
		cp -Pf $(O)/lib/$$name $(call staged,$(LIBDIR))/$$name || exit; done
	echo driver $(call expanded,$(LIBDIR))/libibverbs/libbraid | \
		install -m 644 /dev/stdin $(call staged,$(SYSCONFDIR)/libibverbs.d/braid.driver)

uninstall:
	rm -rf $(call staged,$(SHARE)) $(call staged,$(LIBDIR)/braid/openmpi-)* \
		$(call staged,$(LIBDIR)/braid/verbs) $(call staged,$(LIBDIR)/braid/nccl)
	rm -f $(call staged,$(LIBDIR)/libfabric/libbraid-fi.so) \
		$(call staged,$(MPI_LIBDIR)/libbraid-mpi.so) \
		$(call staged,$(PREFIX)/include/rdma/fi_ext_braid.h) \
		$(call staged,$(PREFIX)/include/infiniband/braiddv.h) \
		$(call staged,$(SYSCONFDIR)/libibverbs.d/braid.driver) \
		$(foreach name,$(VERBS_FILES) $(VERBS_LINKS) $(NCCL_FILE),$(call staged,$(LIBDIR)/$(name))) \
		$(foreach name,$(notdir $(MAN7)),$(call staged,$(PREFIX)/share/man/man7/$(name))) \
		$(foreach name,$(notdir $(PROGRAMS)) braid-cluster,$(call staged,$(PREFIX)/bin/$(name)) \
			$(call staged,$(PREFIX)/share/man/man1/$(name).1))

# dpkg-buildpackage writes into the source's parent directory, so it is run on a copy.
deb:
	@scripts/install-packages $(BUILD_PACKAGES) libopenmpi-dev build-essential debhelper dh-dkms
	rm -rf $(O)/deb
	mkdir -p $(O)/deb/braid-$(VERSION)
	cp -R $(SOURCE) debian Documentation README.md CHANGELOG.md $(O)/deb/braid-$(VERSION)
	cd $(O)/deb/braid-$(VERSION) && env -u MAKEFLAGS -u O dpkg-buildpackage --build=binary --no-sign

demo:
	@examples/demo $(O)/demo $(CLUSTER_PACKAGES)

soft:
	@scripts/install-packages $(BUILD_PACKAGES) openmpi-bin libopenmpi-dev
	@$(MAKE) --silent --no-print-directory all $(O)/allreduce
	@echo 'Braid is built. Run: $(O)/bin/braid-run mpirun -np 2 $(O)/allreduce'

$(O)/allreduce: examples/allreduce.c
	@mkdir -p $(@D)
	$(MPICC) $(CFLAGS) -o $@ $<

# What benchmarks/multipath and benchmarks/bottleneck run.
network-programs: $(O)/lib/libfabric/libbraid-fi.so $(O)/tests/programs/flows \
	$(addprefix $(O)/benchmarks/,delay_line tcp_flow speed/stock_rmem.so)

bench: bench-speed
	@$(MAKE) --no-print-directory $(O)/benchmarks/registration $(O)/benchmarks/matching \
		$(O)/benchmarks/reduction $(O)/benchmarks/checksum $(O)/benchmarks/cipher \
		network-programs
	@$(O)/benchmarks/matching
	@$(O)/benchmarks/reduction
	@$(O)/benchmarks/checksum
	@$(O)/benchmarks/cipher
	@cd $(O)/benchmarks && $(CURDIR)/tools/braid-cluster run -n 1 --timeout 600 -- ./registration
	@benchmarks/multipath $(O)
	@benchmarks/bottleneck $(O)
	@benchmarks/simulate $(O)

clean:
	rm -rf $(O)

.PHONY: all component verbs nccl module install install-stack uninstall deb demo soft network-programs \
	bench clean
.SECONDARY: $(BENCHMARKS)

# These are optional, because an installed or packaged copy of the source lacks them.
-include benchmarks/speed/speed.mk tests/tests.mk

-include $(patsubst %.o,%.d,$(sort $(LIBBRAID_OBJECTS) $(PROVIDER) $(PLUG_IN) $(VERBS) $(FRONT) \
	$(NCCL) $(QEMU_DEVICE) $(SIMULATOR) $(SWITCH) $(CONTROL) $(RUNNER) $(BENCHMARKS)))
