/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * AES-256-GCM, from the library that is fastest on each architecture. Documentation/performance.md
 * compares them.
 */
#ifndef BRAID_NIC_HOST_GCM_H
#define BRAID_NIC_HOST_GCM_H

#include "util/error.h"
#include "nic/transport/cipher.h"

#define GCM_KEY_SIZE 32
#define GCM_TAG_SIZE 16

/* The last two functions are those of struct braid_cipher. */
struct gcm_library {
	/* Must succeed before any other call, and may be repeated. Returns 0 or a negative errno. */
	int (*load)(struct braid_error *error);
	size_t expanded_size;
	void (*expand)(const uint8_t key[GCM_KEY_SIZE], void *expanded);
	void (*seal)(const void *expanded, const struct braid_aead *aead, uint8_t *tag);
	bool (*open)(const void *expanded, const struct braid_aead *aead, const uint8_t *tag);
};

extern const struct gcm_library gcm_nettle;

#ifdef __x86_64__
extern const struct gcm_library gcm_ipsec_mb;
#define GCM_LIBRARY gcm_ipsec_mb
#else
#define GCM_LIBRARY gcm_nettle
#endif

#endif
