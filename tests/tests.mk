# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
# The test targets, and the rules by which tests/harness/build.py builds test programs on demand.

TEST_PACKAGES := $(BUILD_PACKAGES) libfabric-bin libcmocka-dev tshark lua-check \
	openmpi-bin libopenmpi-dev python3-pytest flake8 mypy clang-format clang-tidy shellcheck \
	groff-base strace iproute2 nftables autoconf automake libtool clang libclang-rt-dev llvm \
	gfortran libisal-dev libssl-dev python3-cryptography slurmctld slurmd slurm-client procps \
	ibverbs-utils perftest python3-pyverbs ucx-utils $(CLUSTER_PACKAGES)
LONG_TEST_PACKAGES := hpcc lammps libcoarrays-openmpi-dev

# Debian's own Python, which sees the packages above whatever else is on the PATH.
PYTHON ?= /usr/bin/python3
TEST_PYTHON := env -u MAKEFLAGS -u MFLAGS -u MAKELEVEL BRAID_TEST_BUILD=$(abspath $(O)) $(PYTHON) -B
PYTEST := $(TEST_PYTHON) -m pytest

test: test-packages
	@$(PYTEST) -m 'not long' $(TESTS)

test-full: test-packages
	@scripts/install-packages $(LONG_TEST_PACKAGES)
	@$(PYTEST) $(TESTS)

test-nccl: all
	@BRAID_NCCL_PLUGIN=$(PLUGIN) $(PYTEST) $(or $(TESTS),tests/nccl)

bench-nccl: all
	@PYTHONPATH=tests $(TEST_PYTHON) -m nccl.bench $(PLUGIN)

test-packages:
	@scripts/install-packages $(TEST_PACKAGES)

# In a subject's directory, NAME_test.c is a cmocka program, a file with a header of its own name is
# shared code, and any other C file is a program that the Python tests run.
TEST_SOURCES := $(filter-out tests/fuzz/% tests/mpi/%,$(wildcard tests/*/*.c))
TEST_OBJECTS := $(call objects,$(TEST_SOURCES))
TEST_SHARED := $(filter $(TEST_OBJECTS),$(patsubst %.h,$(O)/obj/%.o,$(wildcard tests/*/*.h)))
HARNESS := $(filter $(O)/obj/tests/harness/% $(O)/obj/tests/verbs/%,$(TEST_SHARED))
# These replace parts of the C library, so they stay out of the archive.
LINK_SHARED := $(filter $(O)/obj/tests/link/%,$(TEST_SHARED))

# Shared code goes in archives, so that a program links only what it uses and may define main().
$(O)/tests/unit.a: $(filter-out $(HARNESS) $(LINK_SHARED),$(TEST_SHARED)) \
	$(call objects,tests/harness/reference.c)
$(O)/tests/programs.a: $(HARNESS)

$(addprefix $(O)/tests/unit/,link_test link_paths_test offload_test): $(LINK_SHARED)
$(O)/tests/unit/simulator_test: $(filter-out %/main.o,$(SIMULATOR))
$(O)/tests/programs/confined: $(O)/obj/qemu-device/seccomp.o
$(O)/tests/programs/srd_datagrams: $(O)/lib/$(VERBS_SONAME)
$(O)/tests/programs/srd_datagrams: private LDLIBS = $(O)/lib/$(VERBS_SONAME) \
	-Wl,-rpath,'$$ORIGIN/../../lib'

LINK_TEST = $(CC) -pthread $(CFLAGS) $(LDFLAGS) -o $@ $(filter %.o,$^) $(filter %.a,$^) \
	$(LDLIBS) -Wl,--as-needed -lfabric -libverbs -lcmocka -lseccomp -lm $(NIC_LIBS)
test_object = $(filter %/$(1).o,$(TEST_OBJECTS))

.SECONDEXPANSION:
$(O)/tests/unit/%: $$(call test_object,$$*) $(O)/tests/unit.a $(LIBBRAID)
	@mkdir -p $(@D)
	$(LINK_TEST)

$(O)/tests/programs/%: $$(call test_object,$$*) $(O)/tests/programs.a $(LIBBRAID)
	@mkdir -p $(@D)
	$(LINK_TEST)

# clang-tidy checks a user-space file again only when the file or one of its headers has changed.
USER_SPACE := $(filter-out kernel/% tests/driver/module/% build/%,$(wildcard */*.c */*/*.c */*/*/*.c))
TIDY := $(USER_SPACE:%.c=$(O)/tidy/%.ok)

tidy: $(TIDY)

$(O)/tidy/examples/%.ok $(O)/tidy/tests/mpi/%.ok $(O)/tidy/benchmarks/speed/%.ok \
	$(O)/tidy/provider/mpi/%.ok: \
	CPPFLAGS += $(MPI_INCLUDES)
$(O)/tidy/examples/cmake-project/%.ok: CPPFLAGS += -Iexamples/cmake-project/third_party
$(O)/tidy/examples/srd.ok: CPPFLAGS += -I$(O)/tidy
$(O)/tidy/examples/srd.ok: $(O)/tidy/infiniband/braiddv.h
$(O)/tidy/infiniband/braiddv.h: provider/verbs/braiddv.h
	install -D -m 644 $< $@
$(O)/tidy/%.ok: %.c .clang-tidy
	@mkdir -p $(@D)
	$(CC) $(BRAID_CFLAGS) $(CPPFLAGS) -MM -MP -MT $@ -MF $(@:.ok=.d) $<
	clang-tidy --quiet $< -- $(BRAID_CFLAGS) $(CPPFLAGS) -fno-caret-diagnostics
	@touch $@

.PHONY: test test-full test-nccl bench-nccl test-packages tidy
.SECONDARY: $(TEST_OBJECTS)

include tests/fuzz/fuzz.mk

-include $(TEST_OBJECTS:.o=.d) $(TIDY:.ok=.d)
