/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Memory regions (MRs). No operation holds a reference to an MR. Every copy looks up the key and
 * walks the page table again, so deregistration and page invalidation take effect at once.
 */
#ifndef BRAID_NIC_CORE_MR_H
#define BRAID_NIC_CORE_MR_H

#include "util/hash.h"
#include "nic/core/nic.h"

struct mr_table {
	const struct braid_nic_config *config;
	struct mr *entries; /* indexed by the low bits of the key */
	uint32_t size;
	uint32_t first_free; /* the head of the free list, or zero; entry 0 is never used */
	uint32_t live;
	struct hash_table chosen_keys; /* by PD and key */
	uint64_t hash_seed;
};

/* The start of an operation's buffer, with the PD and the access rights that its MR must have. */
struct sge {
	uint64_t key; /* the MR's own 64-bit key */
	uint64_t address;
	uint32_t pd;
	uint32_t access; /* the BRAID_ACCESS_* flags that the operation needs */
	/* If num_sge is not zero, the buffer is this scatter list, and key and address are unused. */
	const struct braid_sge *list;
	uint32_t num_sge;
};

/* Takes a zeroed table. Returns false if memory is short. */
bool mr_table_init(struct mr_table *mrs, const struct braid_nic_config *config);
/* The table must be empty. */
void mr_table_destroy(struct mr_table *mrs);

enum braid_status mr_table_register(struct mr_table *mrs, const struct braid_reg_mr *command,
				    struct braid_mr_keys *keys);
enum braid_status mr_table_deregister(struct mr_table *mrs, uint64_t key);
void mr_table_clear(struct mr_table *mrs);

/* Returns the 64-bit key of the MR that has this verbs key, or zero if none has. */
uint64_t mr_table_resolve_verbs_key(const struct mr_table *mrs, uint64_t verbs_key);
/* Returns the 64-bit key of the PD's MR for which this key was chosen, or else the key itself. */
uint64_t mr_table_resolve_chosen_key(const struct mr_table *mrs, uint32_t pd, uint64_t key);

/* Checks the key, PD, access rights and bounds. A zero-length access is always allowed. */
bool sge_is_allowed(const struct mr_table *mrs, const struct sge *sge, uint64_t length);

/*
 * Returns whether the driver has suspended the MR while it checks which of the pages are still
 * mapped. Remote operations on a suspended MR get RNR NAKs.
 */
bool mr_table_is_suspended(const struct mr_table *mrs, uint64_t key);

/* Returns the index of the SGE's MR, without a bounds check, or zero if access is denied. */
uint32_t sge_mr_index(const struct mr_table *mrs, const struct sge *sge);

/*
 * Returns a pointer to the bytes at offset, or NULL if access is denied or they are not contiguous.
 */
void *sge_map(const struct mr_table *mrs, const struct sge *sge, uint64_t offset, size_t length,
	      bool write);

/* Does the same, but shortens *length to the part that is contiguous. */
void *sge_map_start(const struct mr_table *mrs, const struct sge *sge, uint64_t offset,
		    size_t *length, bool write);

/* These copy at an offset from the SGE's address. They return false if any byte is inaccessible. */
bool sge_read(const struct mr_table *mrs, const struct sge *sge, uint64_t offset, void *to,
	      size_t length);
bool sge_write(const struct mr_table *mrs, const struct sge *sge, uint64_t offset, const void *from,
	       size_t length);
/* Writes part of a peer's RDMA write, which has total bytes in all. */
bool sge_place(const struct mr_table *mrs, const struct sge *sge, uint64_t total, uint64_t offset,
	       const void *from, size_t length);

#endif
