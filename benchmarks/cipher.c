// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Compares the AES-256-GCM that Braid uses with other libraries', on packets of several sizes. */
#include <err.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

#include "benchmarks/median.h"
#include "nic/host/gcm.h"
#include "util/system.h"

#define SAMPLES 51
#define CALLS 100

static uint8_t header[36], plaintext[64 * KIB], ciphertext[64 * KIB];
static EVP_CIPHER_CTX *openssl;

static int openssl_load(struct braid_error *error)
{
	openssl = EVP_CIPHER_CTX_new();
	return openssl ? 0 : braid_fail(error, -1, "cannot start OpenSSL");
}

static void openssl_expand(const uint8_t key[GCM_KEY_SIZE], void *expanded)
{
	EVP_EncryptInit_ex(openssl, EVP_aes_256_gcm(), NULL, key, NULL);
}

static void openssl_seal(const void *expanded, const struct braid_aead *aead, uint8_t *tag)
{
	int length;

	EVP_EncryptInit_ex(openssl, NULL, NULL, NULL, aead->nonce);
	EVP_EncryptUpdate(openssl, NULL, &length, aead->associated, (int)aead->associated_length);
	EVP_EncryptUpdate(openssl, aead->output, &length, aead->input, (int)aead->length);
	EVP_EncryptFinal_ex(openssl, aead->output, &length);
	EVP_CIPHER_CTX_ctrl(openssl, EVP_CTRL_GCM_GET_TAG, GCM_TAG_SIZE, tag);
}

static const struct gcm_library gcm_openssl = { openssl_load, 0, openssl_expand, openssl_seal,
						NULL };
static const struct gcm_library *const libraries[] = { &GCM_LIBRARY, &gcm_openssl, &gcm_nettle };

static _Alignas(BRAID_CIPHER_ALIGNMENT) uint8_t keys[ARRAY_SIZE(libraries)][8 * KIB];

static void compare(size_t length)
{
	const struct braid_aead aead = { { 0 },	    header,	sizeof(header),
					 plaintext, ciphertext, length };
	uint8_t tags[ARRAY_SIZE(libraries)][GCM_TAG_SIZE];
	uint64_t times[ARRAY_SIZE(libraries)][SAMPLES];

	for (size_t sample = 0; sample < SAMPLES; sample++) {
		for (size_t i = 0; i < ARRAY_SIZE(libraries); i++) {
			uint64_t start = braid_now();

			for (int call = 0; call < CALLS; call++)
				libraries[i]->seal(keys[i], &aead, tags[i]);
			times[i][sample] = braid_now() - start;
			if (memcmp(tags[i], tags[0], GCM_TAG_SIZE) != 0)
				errx(1, "the tags of %zu bytes differ", length);
		}
	}
	printf("| %zu |", length);
	for (size_t i = 0; i < ARRAY_SIZE(libraries); i++)
		printf(" %.0f |", median(times[i], SAMPLES) / CALLS);
	printf("\n");
}

int main(void)
{
	static const size_t lengths[] = { 64, 1400, 8900, 65000 };
	static const uint8_t key[GCM_KEY_SIZE] = { 1 };
	struct braid_error error;

	for (size_t i = 0; i < ARRAY_SIZE(libraries); i++) {
		if (libraries[i]->load(&error))
			errx(1, "%s", error.text);
		if (libraries[i]->expanded_size > sizeof(keys[i]))
			errx(1, "an expanded key does not fit");
		libraries[i]->expand(key, keys[i]);
	}
	puts("| AES-256-GCM, bytes | Braid's library, ns | OpenSSL, ns | Nettle, ns |\n|--:|--:|--:|--:|");
	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++)
		compare(lengths[i]);
	return 0;
}
