/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Turns the keys of a key file into the cipher that a NIC takes. */
#ifndef BRAID_NIC_HOST_KEYRING_H
#define BRAID_NIC_HOST_KEYRING_H

#include "nic/host/gcm.h"
#include "nic/host/key_file.h"

struct keyring {
	struct braid_cipher cipher;
	const struct gcm_library *gcm;
	uint8_t extracted[BRAID_MAX_KEYS][BRAID_KEY_SIZE]; /* HKDF's pseudorandom keys */
};

/* Both functions return 0 or a negative errno. */
int keyring_init(struct keyring *keyring, const struct key_list *list,
		 const struct gcm_library *gcm, struct braid_error *error);

/*
 * Gives the cipher for the key file that key_file_find() chooses, or NULL if there is none. A process
 * does that only once for each setting and keeps the result, so that all its NICs can talk to each
 * other and to the rest of its job, whatever becomes of the file.
 */
int keyring_get(const char *setting, const struct braid_cipher **cipher, struct braid_error *error);

#endif
