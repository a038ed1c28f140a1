// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "libbraid/device/select.h"

#include <errno.h>
#include <strings.h>

#include "util/parse.h"
#include "libbraid/device/soft.h"

#define SOFT "soft"
#define PCI_PREFIX "braid"

/* Returns what follows "soft" in a soft NIC's name, or NULL for any other name. */
static const char *after_soft(const char *name)
{
	const char *rest;

	if (strncasecmp(name, SOFT, strlen(SOFT)) != 0)
		return NULL;
	rest = name + strlen(SOFT);
	rest += strspn(rest, " \t");
	return !*rest || *rest == ':' ? rest : NULL;
}

static bool is_explicit(const char *name)
{
	return name && *name && !braid_is_any(name) && !braid_is_default(name);
}

static int select_soft(const char *rest, const char *faults, struct braid_device_info *infos,
		       struct braid_error *error)
{
	struct braid_error cause;

	if (faults && braid_soft_check_faults(faults, &cause))
		return braid_fail(error, -EINVAL, "FI_BRAID_FAULTS: %s", cause.text);
	/* Skip only one colon, because an IPv6 subnet may start with "::". */
	rest += *rest == ':';
	rest += strspn(rest, " \t");
	return braid_soft_list(is_explicit(rest) ? rest : NULL, infos, BRAID_MAX_DEVICES, error);
}

static int keep_named(const char *name, struct braid_device_info *infos, int count,
		      struct braid_error *error)
{
	for (int i = 0; i < count; i++) {
		if (!strcasecmp(infos[i].name, name)) {
			infos[0] = infos[i];
			return 1;
		}
	}
	if (count)
		return braid_fail(
			error, -ENODEV,
			"FI_BRAID_DEVICE=%s: no such NIC (try %s; braidctl list shows all)", name,
			infos[0].name);
	return braid_fail(
		error, -ENODEV,
		"FI_BRAID_DEVICE=%s: this machine has no Braid PCI device (use soft, or run under braid-cluster)",
		name);
}

int device_select(const struct device_request *request,
		  struct braid_device_info infos[BRAID_MAX_DEVICES], struct braid_error *error)
{
	const char *name = is_explicit(request->name) ? request->name : NULL;
	const char *rest = name ? after_soft(name) : NULL;
	int count;

	if (rest)
		return select_soft(rest, request->faults, infos, error);

	count = braid_uverbs_list(infos, BRAID_MAX_DEVICES, error);
	if (count >= 0 && name) {
		count = keep_named(name, infos, count, error);
		if (count < 0 && strncasecmp(name, PCI_PREFIX, strlen(PCI_PREFIX)) != 0)
			return braid_fail(
				error, -EINVAL,
				"FI_BRAID_DEVICE=%s: not a device (use braid0, soft, soft:INTERFACE or soft:SUBNET)",
				name);
	}
	if (!count && request->allow_soft)
		return select_soft("", request->faults, infos, error);
	if (count > 0 && request->faults)
		return braid_fail(
			error, -EINVAL,
			"FI_BRAID_FAULTS: only the soft NIC takes faults here; unset it, and for %s use braid-nic --faults (or braid-cluster run --faults)",
			infos[0].name);
	return count;
}
