# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
# The tests build what they need as they need it (tests/harness/build.py), with these rules.

TEST_PACKAGES := $(BUILD_PACKAGES) libfabric-bin libcmocka-dev tshark lua-check \
	openmpi-bin libopenmpi-dev python3-pytest flake8 mypy clang-format clang-tidy shellcheck \
	groff-base strace iproute2 autoconf automake libtool clang libclang-rt-dev llvm \
	$(CLUSTER_PACKAGES)

# Debian's own Python, which sees the packages above whatever else is on the PATH.
PYTHON ?= /usr/bin/python3
TEST_PYTHON := env -u MAKEFLAGS -u MFLAGS -u MAKELEVEL BRAID_TEST_BUILD=$(abspath $(O)) $(PYTHON) -B
PYTEST := $(TEST_PYTHON) -m pytest

test: test-packages
	@$(PYTEST) -m 'not long' $(TESTS)

test-full: test-packages
	@$(PYTEST) $(TESTS)

NEED_PLUGIN = $(if $(wildcard $(PLUGIN)),,$(error PLUGIN=$(PLUGIN): name an installed aws-ofi-nccl, \
	which Braid does not ship (see Documentation/nccl.md)))

test-nccl:
	@$(NEED_PLUGIN) BRAID_NCCL_PLUGIN=$(PLUGIN) $(PYTEST) $(or $(TESTS),tests/nccl)

bench-nccl:
	@$(NEED_PLUGIN) PYTHONPATH=tests $(TEST_PYTHON) -m nccl.jobs $(PLUGIN)

test-packages:
	@scripts/install-packages $(TEST_PACKAGES)

UNIT_HELPERS := $(call objects,$(filter-out %_test.c,$(wildcard tests/unit/*.c)) \
	tests/programs/harness/reference.c)
PROGRAM_HELPERS := $(call objects,tests/programs/harness/*.c provider/device/*.c)
TEST_OBJECTS := $(call objects,tests/unit/*.c tests/unit/link/*.c tests/programs/*.c \
	tests/programs/harness/*.c)

# Archives, so that a program takes only what it uses, and may have a main() of its own.
$(O)/tests/unit.a: $(UNIT_HELPERS) $(PROVIDER) $(SWITCH_CORE) $(NIC)
$(O)/tests/programs.a: $(PROGRAM_HELPERS) $(NIC)
$(O)/tests/%.a:
	@mkdir -p $(@D)
	$(RM) $@
	$(AR) qcs $@ $^

$(O)/tests/unit/%: $(O)/obj/tests/unit/%.o $(O)/tests/unit.a
	@mkdir -p $(@D)
	$(CC) -pthread $(CFLAGS) $(LDFLAGS) -o $@ $(filter %.o,$^) $(filter %.a,$^) -lcmocka -lm

# These replace parts of the C library, so they stay out of the archive.
$(O)/tests/unit/link_test $(O)/tests/unit/link_paths_test: $(call objects,tests/unit/link/*.c)

$(O)/tests/unit/simulator_test: $(O)/obj/tests/unit/simulator_test.o \
		$(filter-out %/main.o,$(SIMULATOR))
	@mkdir -p $(@D)
	$(CC) -pthread $(CFLAGS) $(LDFLAGS) -o $@ $^ -lcmocka

$(O)/tests/programs/confined: $(O)/obj/tests/programs/confined.o $(O)/obj/qemu-device/seccomp.o $(NIC)
	@mkdir -p $(@D)
	$(CC) -pthread $(CFLAGS) $(LDFLAGS) -o $@ $^

$(O)/tests/programs/%: $(O)/obj/tests/programs/%.o $(O)/tests/programs.a
	@mkdir -p $(@D)
	$(CC) -pthread $(CFLAGS) $(LDFLAGS) -o $@ $^ -Wl,--as-needed -lfabric -lcmocka -lm

# Each user-space file is checked again only when it, or a header of its, has changed.
USER_SPACE := $(filter-out kernel/% tests/module/% build/%,$(wildcard */*.c */*/*.c */*/*/*.c))
TIDY := $(USER_SPACE:%.c=$(O)/tidy/%.ok)

tidy: $(TIDY)

$(O)/tidy/examples/%.ok $(O)/tidy/tests/programs/mpi/%.ok $(O)/tidy/benchmarks/speed/%.ok \
	$(O)/tidy/tools/braid-mpi/%.ok: \
	CPPFLAGS += $(MPI_INCLUDES)
$(O)/tidy/%.ok: %.c .clang-tidy
	@mkdir -p $(@D)
	$(CC) $(BRAID_CFLAGS) $(CPPFLAGS) -MM -MP -MT $@ -MF $(@:.ok=.d) $<
	clang-tidy --quiet $< -- $(BRAID_CFLAGS) $(CPPFLAGS) -fno-caret-diagnostics
	@touch $@

.PHONY: test test-full test-nccl bench-nccl test-packages tidy
.SECONDARY: $(TEST_OBJECTS)

include tests/fuzz/fuzz.mk

-include $(TEST_OBJECTS:.o=.d) $(TIDY:.ok=.d)
