// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* AES-256-GCM from Nettle, for the architectures that intel-ipsec-mb does not serve. */
#include <nettle/gcm.h>
#include <nettle/memops.h>
#include <nettle/nettle-meta.h>

#include "nic/host/gcm.h"

struct expanded_key {
	struct gcm_key hash;
	struct aes256_ctx aes;
};

typedef void gcm_function(struct gcm_ctx *, const struct gcm_key *, const void *,
			  nettle_cipher_func *, size_t, uint8_t *, const uint8_t *);

static int load(struct braid_error *error)
{
	return 0;
}

static void expand(const uint8_t key[GCM_KEY_SIZE], void *expanded)
{
	struct expanded_key *result = expanded;

	aes256_set_encrypt_key(&result->aes, key);
	gcm_set_key(&result->hash, &result->aes, nettle_aes256.encrypt);
}

static void run(gcm_function *function, const struct expanded_key *key,
		const struct braid_aead *aead, uint8_t *tag)
{
	struct gcm_ctx gcm;

	gcm_set_iv(&gcm, &key->hash, sizeof(aead->nonce), aead->nonce);
	gcm_update(&gcm, &key->hash, aead->associated_length, aead->associated);
	function(&gcm, &key->hash, &key->aes, nettle_aes256.encrypt, aead->length, aead->output,
		 aead->input);
	gcm_digest(&gcm, &key->hash, &key->aes, nettle_aes256.encrypt, GCM_TAG_SIZE, tag);
}

static void seal(const void *expanded, const struct braid_aead *aead, uint8_t *tag)
{
	run(gcm_encrypt, expanded, aead, tag);
}

static bool open_sealed(const void *expanded, const struct braid_aead *aead, const uint8_t *tag)
{
	uint8_t expected[GCM_TAG_SIZE];

	run(gcm_decrypt, expanded, aead, expected);
	return memeql_sec(expected, tag, sizeof(expected));
}

const struct gcm_library gcm_nettle = {
	.load = load,
	.expanded_size = sizeof(struct expanded_key),
	.expand = expand,
	.seal = seal,
	.open = open_sealed,
};
