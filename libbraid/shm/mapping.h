/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Creates and maps the memory of a same-host channel. */
#ifndef BRAID_LIBBRAID_SHM_MAPPING_H
#define BRAID_LIBBRAID_SHM_MAPPING_H

#include "util/base.h"

/* The ring is mapped twice in a row, so a record that wraps around is still contiguous. */
struct shm_mapping {
	struct shm_header *header;
	uint8_t *ring;
	uint32_t size; /* of the ring */
};

/* Returns a sealed memfd for a ring of at least this size, which it has mapped, or -1. */
int shm_mapping_create(struct shm_mapping *map, uint32_t size);
/* Maps another process's memfd. Returns false if that fails, or could later cause a SIGBUS. */
bool shm_mapping_open(struct shm_mapping *map, int fd, uint64_t size);
/* Does nothing if the mapping is zeroed. */
void shm_mapping_close(struct shm_mapping *map);
/* Replaces the shared memory with private zeroes. It is async-signal-safe. */
void shm_mapping_detach(const struct shm_mapping *map);

#endif
