// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* fi_getinfo: what the provider offers, narrowed to what the caller asked for. */
#include <strings.h>

#include "provider/fabric/objects.h"
#include "provider/fabric/settings.h"
#include "uapi/braid_regs.h"

#define MESSAGES (FI_MSG | FI_TAGGED)
#define MESSAGE_DIRECTIONS (FI_SEND | FI_RECV)
#define ONE_SIDED (FI_RMA | FI_ATOMIC)
#define ONE_SIDED_DIRECTIONS (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
/* Counting costs peers' reads and atomics a round trip, and a source costs a look-up. */
#define ON_REQUEST (FI_RMA_EVENT | FI_SOURCE | FI_HMEM | FI_COLLECTIVE)
#define REACH (FI_LOCAL_COMM | FI_REMOTE_COMM)

/* FI_MR_BASIC and FI_MR_SCALABLE, which newer headers warn about. */
#define BASIC_MR_MODE 0x1
#define OLD_MR_MODES 0x3
/* What remote access needs, and FI_MR_BASIC stands for. */
#define ONE_SIDED_MR_MODE (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)

static const struct fi_tx_attr tx_offer = {
	.caps = MESSAGES | FI_SEND | ONE_SIDED | FI_READ | FI_WRITE | FI_FENCE | FI_HMEM |
		FI_COLLECTIVE,
	.msg_order = FI_ORDER_SAS,
	.inject_size = MSG_MAX_INJECT,
	.size = MSG_MAX_BACKLOG,
	.iov_limit = VECTOR_MAX_PIECES,
	.rma_iov_limit = MSG_MAX_TARGETS,
	.tclass = FI_TC_BEST_EFFORT,
};

static const struct fi_rx_attr rx_offer = {
	.caps = MESSAGES | FI_RECV | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE | ONE_SIDED |
		FI_REMOTE_READ | FI_REMOTE_WRITE | FI_RMA_EVENT | FI_HMEM | FI_COLLECTIVE,
	.msg_order = FI_ORDER_SAS,
	.size = MSG_MAX_OPERATIONS,
	.iov_limit = VECTOR_MAX_PIECES,
};

static const struct fi_ep_attr ep_offer = {
	.type = FI_EP_RDM,
	.protocol = 1U << 31 | BRAID_PCI_DEVICE, /* the top bit marks a provider's own */
	.protocol_version = MSG_VERSION,
	.max_msg_size = MSG_MAX_LENGTH,
	.mem_tag_format = 0xaaaaaaaaaaaaaaaaULL,
	.tx_ctx_cnt = 1,
	.rx_ctx_cnt = 1,
};

static const struct fi_domain_attr domain_offer = {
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
	.cntr_cnt = BRAID_MAX_REGIONS,
	.mr_iov_limit = 1,
	.caps = REACH,
	.max_err_data = BRAID_ERROR_TEXT,
	.mr_cnt = BRAID_MAX_REGIONS - 1,
	.tclass = FI_TC_BEST_EFFORT,
};

static void offer_newer(struct braid_fi_domain_attr *attr)
{
	if (fi_version() >= FI_VERSION(1, 20))
		attr->max_ep_auth_key = 1;
	if (fi_version() >= FI_VERSION(2, 5)) {
		attr->max_cntr_value = UINT64_MAX;
		attr->max_err_cntr_value = UINT64_MAX;
	}
}

/* The running library allocates it, since its structures may be longer than ours. */
static struct fi_info *make_offer(void)
{
	struct fi_info *info = fi_allocinfo();

	if (!info)
		return NULL;
	info->caps = tx_offer.caps | rx_offer.caps | domain_offer.caps;
	*info->tx_attr = tx_offer;
	*info->rx_attr = rx_offer;
	*info->ep_attr = ep_offer;
	*info->domain_attr = domain_offer;
	offer_newer((void *)info->domain_attr);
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

/* Before version 1.5, a mode of zero stood for any. */
static int mr_mode_of(uint32_t version, const struct fi_info *hints)
{
	if (!hints || !hints->domain_attr)
		return ONE_SIDED_MR_MODE;
	return hints->domain_attr->mr_mode		     ?:
		       version && version < FI_VERSION(1, 5) ? BASIC_MR_MODE :
							       0;
}

/* Returns false if the caller wants remote access, but cannot work with our keys and addresses. */
static bool narrow_caps(struct fi_info *info, uint64_t wanted, int mr_mode)
{
	bool one_sided = mr_mode == BASIC_MR_MODE ||
			 (mr_mode & ONE_SIDED_MR_MODE) == ONE_SIDED_MR_MODE;

	if (!wanted)
		wanted = info->caps & ~ON_REQUEST &
			 (one_sided ? ~0ULL : ~(ONE_SIDED | ONE_SIDED_DIRECTIONS));
	wanted = braid_fi_implied_caps(wanted);
	info->caps = wanted | REACH;
	info->tx_attr->caps &= wanted;
	info->rx_attr->caps &= wanted;
	if (!(wanted & ONE_SIDED))
		info->domain_attr->mr_mode = 0;
	if (mr_mode && !(mr_mode & ~OLD_MR_MODES) && mr_mode != OLD_MR_MODES)
		info->domain_attr->mr_mode = mr_mode;
	if (wanted & FI_HMEM) {
		info->domain_attr->mr_mode |= FI_MR_HMEM;
		if (!(mr_mode & FI_MR_HMEM) || wanted & (FI_ATOMIC | FI_COLLECTIVE)) {
			FI_INFO(&braid_provider, FI_LOG_CORE,
				"FI_HMEM needs FI_MR_HMEM, and does not go with FI_ATOMIC or FI_COLLECTIVE\n");
			return false;
		}
	}
	if (wanted & ONE_SIDED && !one_sided)
		FI_INFO(&braid_provider, FI_LOG_CORE,
			"remote access needs FI_MR_VIRT_ADDR, FI_MR_ALLOCATED and FI_MR_PROV_KEY\n");
	return one_sided || !(wanted & ONE_SIDED);
}

/* Whether what the hints ask of each half is among the endpoint's own capabilities. */
static bool halves_fit(const struct fi_info *hints, uint64_t caps)
{
	uint64_t halves = (hints->tx_attr ? hints->tx_attr->caps : 0) |
			  (hints->rx_attr ? hints->rx_attr->caps : 0);

	if (halves & ~caps)
		FI_INFO(&braid_provider, FI_LOG_CORE,
			"the transmit and receive caps must be among the endpoint's\n");
	return !(halves & ~caps);
}

/* Narrows the offer to the hints, which may be NULL. Returns whether it meets them. */
static bool meet(struct fi_info *offer, uint32_t version, const struct fi_info *hints)
{
	return (!hints || braid_fi_hints_fit(version, hints, offer)) &&
	       narrow_caps(offer, hints ? hints->caps : 0, mr_mode_of(version, hints));
}

/* Callers narrow an info's caps and leave its halves alone, so those are not compared. */
int braid_fi_check_info(const struct fid_fabric *fabric, const struct fi_info *info,
			const char *kind)
{
	struct fi_info *offer = make_offer();
	bool met;

	if (!offer)
		return -FI_ENOMEM;
	met = meet(offer, fabric->api_version, info);
	fi_freeinfo(offer);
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

static bool adopt_key(uint8_t **key, size_t *size, const uint8_t *hint, size_t hint_size)
{
	if (!hint || !hint_size)
		return true;
	*key = duplicate(hint, hint_size);
	*size = hint_size;
	return *key;
}

static bool adopt_domain(struct fi_domain_attr *attr, const struct fi_domain_attr *hint)
{
	attr->threading = hint->threading ?: attr->threading;
	attr->control_progress = hint->control_progress ?: attr->control_progress;
	attr->resource_mgmt = hint->resource_mgmt ?: attr->resource_mgmt;
	attr->av_type = hint->av_type ?: attr->av_type;
	return adopt_key(&attr->auth_key, &attr->auth_key_size, hint->auth_key,
			 hint->auth_key_size);
}

static bool adopt_endpoint(struct fi_ep_attr *attr, const struct fi_ep_attr *hint)
{
	attr->mem_tag_format = hint->mem_tag_format ?: attr->mem_tag_format;
	return adopt_key(&attr->auth_key, &attr->auth_key_size, hint->auth_key,
			 hint->auth_key_size);
}

/* Takes over the choices that are the caller's. Returns false if memory is short. */
static bool adopt(struct fi_info *info, const struct fi_info *hints)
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
	return (!hints->ep_attr || adopt_endpoint(info->ep_attr, hints->ep_attr)) &&
	       (!hints->domain_attr || adopt_domain(info->domain_attr, hints->domain_attr));
}

static struct fi_info *describe(const struct fi_info *offer, const struct braid_device_info *device)
{
	struct fi_info *info = fi_dupinfo(offer);
	struct braid_address source = { .reserved = MSG_VERSION };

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

/* Whether a list of providers, as in FI_PROVIDER, asks for this one. */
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

static int list_devices(const struct fi_info *offer, const struct fi_info *hints,
			struct fi_info **infos)
{
	const char *hinted = hints && hints->fabric_attr ? hints->fabric_attr->prov_name : NULL;
	struct fi_info *first = NULL, **end = &first;
	struct settings settings;

	if (!settings_read(&settings,
			   asks_for_braid(hinted) || asks_for_braid(getenv("FI_PROVIDER"))))
		return -FI_ENODATA;
	if (offer->caps & FI_COLLECTIVE && settings.device_count &&
	    !settings_name_switch(&settings))
		return -FI_ENODATA;
	/* Open MPI and NCCL spread their ranks over all that is offered, reachable or not. */
	for (int i = 0; i < settings.device_count && !(first && settings.devices[i].is_spare);
	     i++) {
		if (hints && !braid_fi_device_fits(hints, &settings, &settings.devices[i]))
			continue;
		*end = describe(offer, &settings.devices[i]);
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
	struct fi_info *offer;
	int err;

	if (node || service) {
		FI_INFO(&braid_provider, FI_LOG_CORE,
			"a node or service names no endpoint: exchange fi_getname() results\n");
		return -FI_ENODATA;
	}
	offer = make_offer();
	if (!offer)
		return -FI_ENOMEM;
	if (!meet(offer, version, hints) || (hints && !halves_fit(hints, offer->caps)))
		err = -FI_ENODATA;
	else if (hints && !adopt(offer, hints))
		err = -FI_ENOMEM;
	else
		err = list_devices(offer, hints, infos);
	fi_freeinfo(offer);
	return err;
}
