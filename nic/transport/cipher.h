/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The cryptography that a NIC's host provides: AES-256-GCM, and keys for it that HKDF-SHA256 derives
 * from those of a key file. The NIC never sees the file's keys.
 */
#ifndef BRAID_NIC_TRANSPORT_CIPHER_H
#define BRAID_NIC_TRANSPORT_CIPHER_H

#include "util/base.h"

#define BRAID_MAX_KEYS 4
#define BRAID_CIPHER_NONCE_SIZE 12
#define BRAID_CIPHER_ALIGNMENT 64

/* One AEAD operation. The output is either the input itself, or does not overlap it. */
struct braid_aead {
	uint8_t nonce[BRAID_CIPHER_NONCE_SIZE];
	const uint8_t *associated;
	size_t associated_length;
	const uint8_t *input;
	uint8_t *output;
	size_t length;
};

struct braid_cipher {
	unsigned int key_count; /* 1 to BRAID_MAX_KEYS; the first is preferred */
	uint32_t key_ids[BRAID_MAX_KEYS]; /* public names for the keys */
	/* The size of a derived key, whose address must be a multiple of BRAID_CIPHER_ALIGNMENT. */
	size_t derived_size;

	/* Derives a key from key number `key` and HKDF's info, and expands it for use. */
	void (*derive)(const struct braid_cipher *cipher, unsigned int key, const void *info,
		       size_t info_length, void *derived);
	/* Encrypts, and writes the 16-byte tag. */
	void (*seal)(const void *derived, const struct braid_aead *aead, uint8_t *tag);
	/* Decrypts, and returns whether the tag is right. If it is not, the output is garbage. */
	bool (*open)(const void *derived, const struct braid_aead *aead, const uint8_t *tag);
};

#endif
