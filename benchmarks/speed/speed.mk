# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
# One measurement, linked with each back end. Documentation/performance.md has the method.

SPEED := $(addprefix $(O)/benchmarks/speed/,over_mpi over_fabric over_udp over_tls collectives \
	one_sided threads)
SPEED_OBJECTS := $(call objects,benchmarks/speed/*.c)
MPI_LIBS = $(shell mpicc --showme:link)

$(filter %/over_mpi.o %/collectives.o,$(SPEED_OBJECTS)): CPPFLAGS += $(MPI_INCLUDES)
$(filter %/over_mpi %/collectives,$(SPEED)): LDLIBS += $(MPI_LIBS)
OVER_FABRIC := $(filter %/over_fabric %/one_sided %/threads,$(SPEED))
$(OVER_FABRIC): LDLIBS += -lfabric
$(OVER_FABRIC): $(call objects,benchmarks/speed/fabric.c benchmarks/speed/oob.c)
$(filter %/over_tls,$(SPEED)): LDLIBS += -lssl
$(filter $(O)/benchmarks/speed/over_%,$(SPEED)): $(call objects,benchmarks/speed/measure.c \
	benchmarks/speed/oob.c)

$(SPEED): $(O)/%: $(O)/obj/%.o $(call objects,util/*.c)
	@mkdir -p $(@D)
	$(CC) -pthread $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

speed-programs: $(O)/benchmarks/speed/stock_rmem.so $(SPEED) all

bench-speed:
	@scripts/install-packages $(BENCH_PACKAGES)
	@$(MAKE) --no-print-directory speed-programs
	@python3 -B -m benchmarks.speed $(O) $(SPEED_OPTIONS)

.PHONY: speed-programs bench-speed

-include $(SPEED_OBJECTS:.o=.d)

$(O)/benchmarks/speed/stock_rmem.so: benchmarks/speed/stock_rmem.c benchmarks/speed/stock_rmem.h
	@mkdir -p $(@D)
	$(CC) $(BRAID_CFLAGS) $(CFLAGS) -shared $(LDFLAGS) -o $@ $<
