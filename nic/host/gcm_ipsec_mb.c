// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * AES-256-GCM from intel-ipsec-mb, which uses VAES where the CPU has it. The library is 12 MB, so a
 * process loads it only if it has a key.
 */
#include "nic/host/gcm.h"

#ifdef __x86_64__
#include <dlfcn.h>
#include <errno.h>
#include <intel-ipsec-mb.h>
#include <nettle/memops.h>
#include <pthread.h>
#include <stdio.h>

/* The manager is only a table of functions here, so all threads can share it. */
static IMB_MGR *manager;
static struct braid_error load_error;

static void load_once(void)
{
	typeof(&init_mb_mgr_auto) init;
	typeof(&alloc_mb_mgr) alloc;
	IMB_ARCH arch = IMB_ARCH_NONE;
	IMB_MGR *created;
	char name[32];
	void *library;

	/* The manager's layout is that of the major version whose header this was built with. */
	snprintf(name, sizeof(name), "libIPSec_MB.so.%d", IMB_VERSION_NUM >> 16);
	library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
	alloc = library ? dlsym(library, "alloc_mb_mgr") : NULL;
	init = alloc ? dlsym(library, "init_mb_mgr_auto") : NULL;
	if (!init) {
		braid_fail(&load_error, 0, "cannot encrypt: %s (install libipsec-mb%d)", dlerror(),
			   IMB_VERSION_NUM >> 16);
		return;
	}
	created = alloc(0);
	if (created)
		init(created, &arch);
	if (arch != IMB_ARCH_NONE && created->features & IMB_FEATURE_AESNI)
		manager = created;
	else
		braid_fail(&load_error, 0, "cannot encrypt: %s does not start (it needs AES-NI)",
			   name);
}

static int load(struct braid_error *error)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load_once);
	return manager ? 0 : braid_fail(error, -ENOSYS, "%s", load_error.text);
}

static void expand(const uint8_t key[GCM_KEY_SIZE], void *expanded)
{
	IMB_AES256_GCM_PRE(manager, key, expanded);
}

static void seal(const void *expanded, const struct braid_aead *aead, uint8_t *tag)
{
	struct gcm_context_data context;

	IMB_AES256_GCM_ENC(manager, expanded, &context, aead->output, aead->input, aead->length,
			   aead->nonce, aead->associated, aead->associated_length, tag,
			   GCM_TAG_SIZE);
}

static bool open_sealed(const void *expanded, const struct braid_aead *aead, const uint8_t *tag)
{
	struct gcm_context_data context;
	uint8_t expected[GCM_TAG_SIZE];

	IMB_AES256_GCM_DEC(manager, expanded, &context, aead->output, aead->input, aead->length,
			   aead->nonce, aead->associated, aead->associated_length, expected,
			   sizeof(expected));
	return memeql_sec(expected, tag, sizeof(expected));
}

const struct gcm_library gcm_ipsec_mb = {
	.load = load,
	.expanded_size = sizeof(struct gcm_key_data),
	.expand = expand,
	.seal = seal,
	.open = open_sealed,
};
#endif
