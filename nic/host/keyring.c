// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/host/keyring.h"

#include <assert.h>
#include <endian.h>
#include <errno.h>
#include <nettle/hkdf.h>
#include <nettle/hmac.h>
#include <nettle/nettle-meta.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#define SALT "braid2 salt"
#define KEY_ID_LABEL "braid2 key id"

static_assert(BRAID_KEY_SIZE == SHA256_DIGEST_SIZE, "HKDF-Extract gives a digest");

/* What keyring_get() found for one setting. */
struct loaded {
	struct loaded *next;
	struct keyring keyring; /* its key_count is zero if there is no key file */
	char setting[];
};

/* The list only grows, and has no lock, so that fork() cannot leave it locked. */
static struct loaded *_Atomic all_loaded;

static void extract(const uint8_t key[BRAID_KEY_SIZE], uint8_t extracted[BRAID_KEY_SIZE])
{
	struct hmac_sha256_ctx hmac;

	hmac_sha256_set_key(&hmac, strlen(SALT), (const uint8_t *)SALT);
	hkdf_extract(&hmac, nettle_hmac_sha256.update, nettle_hmac_sha256.digest,
		     SHA256_DIGEST_SIZE, BRAID_KEY_SIZE, key, extracted);
	explicit_bzero(&hmac, sizeof(hmac));
}

static void expand(const uint8_t extracted[BRAID_KEY_SIZE], const void *info, size_t info_length,
		   void *output, size_t length)
{
	struct hmac_sha256_ctx hmac;

	hmac_sha256_set_key(&hmac, BRAID_KEY_SIZE, extracted);
	hkdf_expand(&hmac, nettle_hmac_sha256.update, nettle_hmac_sha256.digest, SHA256_DIGEST_SIZE,
		    info_length, info, length, output);
	explicit_bzero(&hmac, sizeof(hmac));
}

static void derive(const struct braid_cipher *cipher, unsigned int key, const void *info,
		   size_t info_length, void *derived)
{
	const struct keyring *keyring = container_of(cipher, struct keyring, cipher);
	uint8_t bytes[GCM_KEY_SIZE];

	expand(keyring->extracted[key], info, info_length, bytes, sizeof(bytes));
	keyring->gcm->expand(bytes, derived);
	explicit_bzero(bytes, sizeof(bytes));
}

int keyring_init(struct keyring *keyring, const struct key_list *list,
		 const struct gcm_library *gcm, struct braid_error *error)
{
	keyring->gcm = gcm;
	keyring->cipher = (struct braid_cipher){
		.key_count = list->count,
		.derived_size = gcm->expanded_size,
		.derive = derive,
		.seal = gcm->seal,
		.open = gcm->open,
	};
	for (unsigned int i = 0; i < list->count; i++) {
		uint32_t id;

		extract(list->keys[i], keyring->extracted[i]);
		expand(keyring->extracted[i], KEY_ID_LABEL, strlen(KEY_ID_LABEL), &id, sizeof(id));
		keyring->cipher.key_ids[i] = le32toh(id);
	}
	return gcm->load(error);
}

static int read_keyring(const char *setting, struct keyring *keyring, struct braid_error *error)
{
	struct key_list list;
	char path[PATH_MAX];
	int err = key_file_find(setting, path, error);

	if (err || !*path)
		return err;
	err = key_file_read(path, &list, error) ?:
						  keyring_init(keyring, &list, &GCM_LIBRARY, error);
	explicit_bzero(&list, sizeof(list));
	return err;
}

/* The keys get pages of their own, which core dumps leave out. */
static int load(const char *setting, struct loaded **result, struct braid_error *error)
{
	size_t size = sizeof(struct loaded) + strlen(setting) + 1;
	struct loaded *loaded = mmap(NULL, size, PROT_READ | PROT_WRITE,
				     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int err;

	if (loaded == MAP_FAILED)
		return braid_fail(error, -ENOMEM, "cannot load the key file: out of memory");
	madvise(loaded, size, MADV_DONTDUMP);
	err = read_keyring(setting, &loaded->keyring, error);
	if (err) {
		munmap(loaded, size);
		return err;
	}
	memcpy(loaded->setting, setting, strlen(setting) + 1);
	loaded->next = all_loaded;
	while (!atomic_compare_exchange_weak(&all_loaded, &loaded->next, loaded))
		;
	*result = loaded;
	return 0;
}

int keyring_get(const char *setting, const struct braid_cipher **cipher, struct braid_error *error)
{
	struct loaded *loaded = all_loaded;
	int err = 0;

	setting = setting ?: "";
	while (loaded && strcmp(loaded->setting, setting) != 0)
		loaded = loaded->next;
	if (!loaded)
		err = load(setting, &loaded, error);
	*cipher = loaded && loaded->keyring.cipher.key_count ? &loaded->keyring.cipher : NULL;
	return err;
}
