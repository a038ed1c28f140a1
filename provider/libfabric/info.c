// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* fi_getinfo(): the provider's attributes, narrowed to the application's hints, for each NIC. */
#include <strings.h>

#include "provider/libfabric/objects.h"
#include "uapi/braid_regs.h"

#define MESSAGES (FI_MSG | FI_TAGGED)
#define MESSAGE_DIRECTIONS (FI_SEND | FI_RECV)
#define ONE_SIDED (FI_RMA | FI_ATOMIC)
#define ONE_SIDED_DIRECTIONS (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
/*
 * These caps are returned only if the hints ask for them. FI_RMA_EVENT adds a round trip to peers'
 * reads and atomics, and FI_SOURCE adds a lookup to each receive.
 */
#define ON_REQUEST (FI_RMA_EVENT | FI_SOURCE | FI_HMEM | FI_COLLECTIVE)
#define COMM_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM)

/* These are FI_MR_BASIC, and FI_MR_BASIC | FI_MR_SCALABLE, whose names newer headers deprecate. */
#define BASIC_MR_MODE 0x1
#define OLD_MR_MODES 0x3
/* RMA and atomics need these mode bits. FI_MR_BASIC is the old name for the same set. */
#define ONE_SIDED_MR_MODE (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)

static const struct fi_tx_attr prov_tx_attr = {
	.caps = MESSAGES | FI_SEND | ONE_SIDED | FI_READ | FI_WRITE | FI_FENCE | FI_HMEM |
		FI_COLLECTIVE,
	.msg_order = FI_ORDER_SAS,
	.inject_size = MSG_MAX_INJECT,
	.size = MSG_MAX_BACKLOG,
	.iov_limit = MSG_IOV_LIMIT,
	.rma_iov_limit = MSG_MAX_TARGETS,
	.tclass = FI_TC_BEST_EFFORT,
};

static const struct fi_rx_attr prov_rx_attr = {
	.caps = MESSAGES | FI_RECV | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE | ONE_SIDED |
		FI_REMOTE_READ | FI_REMOTE_WRITE | FI_RMA_EVENT | FI_HMEM | FI_COLLECTIVE,
	.msg_order = FI_ORDER_SAS,
	.size = MSG_MAX_OPERATIONS,
	.iov_limit = MSG_IOV_LIMIT,
};

static const struct fi_ep_attr prov_ep_attr = {
	.type = FI_EP_RDM,
	.protocol = 1U << 31 | BRAID_PCI_DEVICE, /* the top bit is FI_PROV_SPECIFIC */
	.protocol_version = BRAID_WIRE_VERSION,
	.max_msg_size = MSG_MAX_LENGTH,
	.mem_tag_format = 0xaaaaaaaaaaaaaaaaULL,
	.tx_ctx_cnt = 1,
	.rx_ctx_cnt = 1,
};

static const struct fi_domain_attr prov_domain_attr = {
	.threading = FI_THREAD_SAFE,
	.control_progress = FI_PROGRESS_AUTO,
	.data_progress = FI_PROGRESS_MANUAL,
	.resource_mgmt = FI_RM_ENABLED,
	.av_type = FI_AV_TABLE,
	.mr_mode = ONE_SIDED_MR_MODE,
	.mr_key_size = sizeof(uint64_t),
	.cq_data_size = sizeof(uint64_t),
	.cq_cnt = 2UL * (BRAID_MAX_QPS - 1),
	.ep_cnt = BRAID_MAX_QPS - 1,
	.tx_ctx_cnt = BRAID_MAX_QPS - 1,
	.rx_ctx_cnt = BRAID_MAX_QPS - 1,
	.max_ep_tx_ctx = 1,
	.max_ep_rx_ctx = 1,
	.cntr_cnt = BRAID_MAX_MRS,
	.mr_iov_limit = 1,
	.caps = COMM_CAPS,
	.max_err_data = BRAID_ERROR_TEXT,
	.mr_cnt = BRAID_MAX_MRS - 1,
	.tclass = FI_TC_BEST_EFFORT,
};

/* Sets the fields that 1.17 lacks, if the running libfabric's structure has them. */
static void set_newer_attrs(struct braid_fi_domain_attr *attr)
{
	if (fi_version() >= FI_VERSION(1, 20))
		attr->max_ep_auth_key = 1;
	if (fi_version() >= FI_VERSION(2, 5)) {
		attr->max_cntr_value = UINT64_MAX;
		attr->max_err_cntr_value = UINT64_MAX;
	}
}

/* The running libfabric allocates the info, because its structures may be longer than 1.17's. */
static struct fi_info *alloc_prov_info(void)
{
	struct fi_info *info = fi_allocinfo();

	if (!info)
		return NULL;
	info->caps = prov_tx_attr.caps | prov_rx_attr.caps | prov_domain_attr.caps;
	*info->tx_attr = prov_tx_attr;
	*info->rx_attr = prov_rx_attr;
	*info->ep_attr = prov_ep_attr;
	*info->domain_attr = prov_domain_attr;
	set_newer_attrs((void *)info->domain_attr);
	return info;
}

uint64_t braid_fi_implied_caps(uint64_t caps)
{
	if (!(caps & (MESSAGES | ONE_SIDED | FI_COLLECTIVE)))
		caps |= MESSAGES;
	if (caps & (MESSAGES | FI_COLLECTIVE) && !(caps & MESSAGE_DIRECTIONS))
		caps |= MESSAGE_DIRECTIONS;
	if (caps & ONE_SIDED && !(caps & ONE_SIDED_DIRECTIONS))
		caps |= ONE_SIDED_DIRECTIONS;
	return caps;
}

/* Returns the MR modes that the application supports. Before API 1.5, zero meant any mode. */
static int mr_mode_of(uint32_t version, const struct fi_info *hints)
{
	if (!hints || !hints->domain_attr)
		return ONE_SIDED_MR_MODE;
	return hints->domain_attr->mr_mode		     ?:
		       version && version < FI_VERSION(1, 5) ? BASIC_MR_MODE :
							       0;
}

/*
 * Narrows the info's caps and mr_mode to the wanted caps. Returns false if those caps need an MR
 * mode that the application does not support, or cannot be combined.
 */
static bool narrow_caps(struct fi_info *info, uint64_t wanted, int mr_mode)
{
	bool one_sided = mr_mode == BASIC_MR_MODE ||
			 (mr_mode & ONE_SIDED_MR_MODE) == ONE_SIDED_MR_MODE;

	if (!wanted)
		wanted = info->caps & ~ON_REQUEST &
			 (one_sided ? ~0ULL : ~(ONE_SIDED | ONE_SIDED_DIRECTIONS));
	wanted = braid_fi_implied_caps(wanted);
	info->caps = wanted | COMM_CAPS;
	info->tx_attr->caps &= wanted;
	info->rx_attr->caps &= wanted;
	if (!(wanted & ONE_SIDED))
		info->domain_attr->mr_mode = 0;
	if (mr_mode && !(mr_mode & ~OLD_MR_MODES) && mr_mode != OLD_MR_MODES)
		info->domain_attr->mr_mode = mr_mode;
	if (wanted & FI_HMEM) {
		info->domain_attr->mr_mode |= FI_MR_HMEM;
		if (!(mr_mode & FI_MR_HMEM) || wanted & (FI_ATOMIC | FI_COLLECTIVE)) {
			braid_log(
				BRAID_LOG_INFO,
				"FI_HMEM needs FI_MR_HMEM, and does not go with FI_ATOMIC or FI_COLLECTIVE");
			return false;
		}
	}
	if (wanted & ONE_SIDED && !one_sided)
		braid_log(
			BRAID_LOG_INFO,
			"remote access needs FI_MR_VIRT_ADDR, FI_MR_ALLOCATED and FI_MR_PROV_KEY");
	return one_sided || !(wanted & ONE_SIDED);
}

/* Returns whether the hinted transmit and receive caps are among the endpoint's caps. */
static bool tx_rx_caps_match(const struct fi_info *hints, uint64_t caps)
{
	uint64_t tx_rx_caps = (hints->tx_attr ? hints->tx_attr->caps : 0) |
			      (hints->rx_attr ? hints->rx_attr->caps : 0);

	if (tx_rx_caps & ~caps)
		braid_log(BRAID_LOG_INFO,
			  "the transmit and receive caps must be among the endpoint's");
	return !(tx_rx_caps & ~caps);
}

/* Narrows prov to the hints, which may be NULL. Returns whether prov satisfies them. */
static bool match_hints(struct fi_info *prov, uint32_t version, const struct fi_info *hints)
{
	return (!hints || braid_fi_hints_supported(version, hints, prov)) &&
	       narrow_caps(prov, hints ? hints->caps : 0, mr_mode_of(version, hints));
}

/*
 * Applications narrow info->caps without narrowing tx_attr and rx_attr. So unlike fi_getinfo(),
 * this does not call tx_rx_caps_match().
 */
int braid_fi_check_info(const struct fid_fabric *fabric, const struct fi_info *info,
			const char *kind)
{
	struct fi_info *prov = alloc_prov_info();
	bool met;

	if (!prov)
		return -FI_ENOMEM;
	met = match_hints(prov, fabric->api_version, info);
	fi_freeinfo(prov);
	if (met)
		return 0;
	braid_warn("cannot open %s: its fi_info asks for something that is not offered "
		   "(FI_LOG_LEVEL=info names it)",
		   kind);
	return -FI_EINVAL;
}

static void *duplicate(const void *bytes, size_t size)
{
	void *copy = malloc(size);

	return copy ? memcpy(copy, bytes, size) : NULL;
}

static bool copy_auth_key(uint8_t **key, size_t *size, const uint8_t *hint, size_t hint_size)
{
	if (!hint || !hint_size)
		return true;
	*key = duplicate(hint, hint_size);
	*size = hint_size;
	return *key;
}

static bool alter_domain_attr(struct fi_domain_attr *attr, const struct fi_domain_attr *hint)
{
	attr->threading = hint->threading ?: attr->threading;
	attr->control_progress = hint->control_progress ?: attr->control_progress;
	attr->resource_mgmt = hint->resource_mgmt ?: attr->resource_mgmt;
	attr->av_type = hint->av_type ?: attr->av_type;
	return copy_auth_key(&attr->auth_key, &attr->auth_key_size, hint->auth_key,
			     hint->auth_key_size);
}

static bool alter_ep_attr(struct fi_ep_attr *attr, const struct fi_ep_attr *hint)
{
	attr->mem_tag_format = hint->mem_tag_format ?: attr->mem_tag_format;
	return copy_auth_key(&attr->auth_key, &attr->auth_key_size, hint->auth_key,
			     hint->auth_key_size);
}

/* Copies the values that the application may choose. Returns false if memory is short. */
static bool alter_info(struct fi_info *info, const struct fi_info *hints)
{
	if (hints->tx_attr) {
		info->tx_attr->op_flags = hints->tx_attr->op_flags;
		info->tx_attr->size = max_u64(info->tx_attr->size, hints->tx_attr->size);
	}
	if (hints->rx_attr)
		info->rx_attr->op_flags = hints->rx_attr->op_flags;
	if (hints->dest_addr) {
		info->dest_addrlen = hints->dest_addrlen;
		info->dest_addr = duplicate(hints->dest_addr, hints->dest_addrlen);
		if (!info->dest_addr)
			return false;
	}
	return (!hints->ep_attr || alter_ep_attr(info->ep_attr, hints->ep_attr)) &&
	       (!hints->domain_attr || alter_domain_attr(info->domain_attr, hints->domain_attr));
}

static struct fi_info *info_for_device(const struct fi_info *prov,
				       const struct braid_device_info *device)
{
	struct fi_info *info = fi_dupinfo(prov);
	struct braid_address source = { .version = BRAID_WIRE_VERSION };

	if (!info)
		return NULL;
	memcpy(source.ip, device->ip.bytes, sizeof(source.ip));
	info->src_addr = duplicate(&source, sizeof(source));
	info->src_addrlen = sizeof(source);
	info->fabric_attr->name = strdup(BRAID_NAME);
	info->domain_attr->name = strdup(device->name);
	info->nic = braid_fi_nic_describe(device);
	if (info->src_addr && info->fabric_attr->name && info->domain_attr->name && info->nic)
		return info;
	fi_freeinfo(info);
	return NULL;
}

/* Returns whether a list of providers, in the syntax of FI_PROVIDER, names this one. */
static bool asks_for_braid(const char *list)
{
	if (!list || *list == '^')
		return false;
	while (*list) {
		size_t length = strcspn(list, ",; ");

		if (length == strlen(BRAID_NAME) && !strncasecmp(list, BRAID_NAME, length))
			return true;
		list += length + !!list[length];
	}
	return false;
}

bool braid_fi_require_switch(const struct settings *settings)
{
	if (!settings->switch_address.port)
		braid_warn("FI_COLLECTIVE needs a switch (start braid-switch, and set "
			   "FI_BRAID_SWITCH to its HOST:PORT)");
	return settings->switch_address.port;
}

static int list_devices(const struct fi_info *prov, const struct fi_info *hints,
			struct fi_info **infos)
{
	const char *hinted = hints && hints->fabric_attr ? hints->fabric_attr->prov_name : NULL;
	struct fi_info *first = NULL, **end = &first;
	struct settings settings;

	if (!settings_read(&settings,
			   asks_for_braid(hinted) || asks_for_braid(getenv("FI_PROVIDER"))))
		return -FI_ENODATA;
	if (prov->caps & FI_COLLECTIVE && settings.device_count &&
	    !braid_fi_require_switch(&settings))
		return -FI_ENODATA;
	/*
	 * Open MPI and NCCL spread their ranks over every NIC listed, whether peers can reach it or
	 * not. So a fallback NIC is listed only if no better one matches the hints.
	 */
	for (int i = 0; i < settings.device_count && !(first && settings.devices[i].is_fallback);
	     i++) {
		if (hints && !braid_fi_device_matches(hints, &settings, &settings.devices[i]))
			continue;
		*end = info_for_device(prov, &settings.devices[i]);
		if (!*end) {
			fi_freeinfo(first);
			return -FI_ENOMEM;
		}
		end = &(*end)->next;
	}
	*infos = first;
	return first ? 0 : -FI_ENODATA;
}

int braid_fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		     const struct fi_info *hints, struct fi_info **infos)
{
	struct fi_info *prov;
	int err;

	if (node || service) {
		braid_log(BRAID_LOG_INFO,
			  "a node or service names no endpoint: exchange fi_getname() results");
		return -FI_ENODATA;
	}
	prov = alloc_prov_info();
	if (!prov)
		return -FI_ENOMEM;
	if (!match_hints(prov, version, hints) || (hints && !tx_rx_caps_match(hints, prov->caps)))
		err = -FI_ENODATA;
	else if (hints && !alter_info(prov, hints))
		err = -FI_ENOMEM;
	else
		err = list_devices(prov, hints, infos);
	fi_freeinfo(prov);
	return err;
}
