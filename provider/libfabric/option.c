// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Endpoint options: fi_getopt() and fi_setopt(). */
#include "provider/libfabric/objects.h"

#define DEFAULT_MIN_MULTI_RECV 64

/*
 * FI_OPT_MIN_MULTI_RECV has an effect, and so has FI_OPT_SHARED_MEMORY_PERMITTED before fi_enable().
 * The application may also lower a size, or forbid something that the provider never does. Such a
 * value is stored for fi_getopt(), and changes nothing.
 */
static const struct option {
	size_t size; /* of the value, a bool or a size_t; zero if the option is not supported */
	size_t initial;
	size_t max;
} options[BRAID_FI_OPTIONS] = {
#define LIMIT(max)                       \
	{                                \
		sizeof(size_t), max, max \
	}
	[FI_OPT_MIN_MULTI_RECV] = { sizeof(size_t), DEFAULT_MIN_MULTI_RECV, SIZE_MAX },
	[FI_OPT_CM_DATA_SIZE] = LIMIT(BRAID_MAX_CM_DATA),
	[BRAID_FI_OPT_CUDA_API_PERMITTED] = { sizeof(bool), true, true },
	[BRAID_FI_OPT_SHARED_MEMORY_PERMITTED] = { sizeof(bool), true, true },
	[BRAID_FI_OPT_MAX_MSG_SIZE] = LIMIT(MSG_MAX_LENGTH),
	[BRAID_FI_OPT_MAX_TAGGED_SIZE] = LIMIT(MSG_MAX_LENGTH),
	[BRAID_FI_OPT_MAX_RMA_SIZE] = LIMIT(MSG_MAX_LENGTH),
	[BRAID_FI_OPT_MAX_ATOMIC_SIZE] = LIMIT(MSG_MAX_ATOMIC),
	[BRAID_FI_OPT_INJECT_MSG_SIZE] = LIMIT(MSG_MAX_INJECT),
	[BRAID_FI_OPT_INJECT_TAGGED_SIZE] = LIMIT(MSG_MAX_INJECT),
	[BRAID_FI_OPT_INJECT_RMA_SIZE] = LIMIT(MSG_MAX_INJECT),
	[BRAID_FI_OPT_INJECT_ATOMIC_SIZE] = LIMIT(MSG_MAX_ATOMIC),
};

void braid_fi_options_init(struct braid_fi_ep *ep)
{
	for (size_t i = 0; i < BRAID_FI_OPTIONS; i++)
		ep->options[i] = options[i].initial;
}

static bool is_supported(int level, int name)
{
	return level == FI_OPT_ENDPOINT && (unsigned int)name < BRAID_FI_OPTIONS &&
	       options[name].size;
}

int braid_fi_getopt(struct fid *fid, int level, int name, void *value, size_t *size)
{
	const struct braid_fi_ep *ep = fid->fclass == FI_CLASS_PEP ? NULL :
								     braid_fi_handle_of(fid)->ep;
	size_t buffer_size, number;

	if (!is_supported(level, name))
		return -FI_ENOPROTOOPT;
	if (!value || !size)
		return -FI_EINVAL;
	buffer_size = *size;
	*size = options[name].size;
	if (buffer_size < *size)
		return -FI_ETOOSMALL;
	number = ep ? __atomic_load_n(&ep->options[name], __ATOMIC_RELAXED) : options[name].initial;
	if (*size == sizeof(bool))
		*(bool *)value = number;
	else
		*(size_t *)value = number;
	return 0;
}

int braid_fi_setopt(struct fid *fid, int level, int name, const void *value, size_t size)
{
	struct braid_fi_ep *ep = braid_fi_handle_of(fid)->ep;
	size_t number;

	if (!is_supported(level, name) || name == FI_OPT_CM_DATA_SIZE)
		return -FI_ENOPROTOOPT;
	if (!value || size != options[name].size)
		return -FI_EINVAL;
	number = size == sizeof(bool) ? *(const bool *)value : *(const size_t *)value;
	if (number > options[name].max)
		return -FI_EINVAL;
	__atomic_store_n(&ep->options[name], number, __ATOMIC_RELAXED);
	return 0;
}
