// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Passive endpoints. One belongs to no domain, so its listener opens a NIC of its own. A request is
 * answered through the listener, which therefore lasts until the last of them has been.
 */
#include "provider/libfabric/cm.h"
#include "provider/libfabric/name.h"

#define DEFAULT_BACKLOG 1024
#define MAX_BACKLOG 65536

/* The worker's lock covers the last two fields. */
struct braid_fi_listener {
	struct braid_cm_end end;
	struct braid_fi_workers workers;
	struct msg_endpoint *endpoint;
	struct braid_fi_pep *pep; /* NULL once that has closed */
	uint32_t requests; /* those that are yet to be answered */
};

struct braid_fi_pep {
	struct fid_pep fid;
	struct braid_fi_fabric *fabric;
	struct fi_info *info;
	struct braid_fi_eq *eq;
	struct braid_fi_listener *listener; /* NULL until the address is needed */
	int backlog; /* atomic */
	bool is_listening;
};

static struct braid_fi_pep *pep_of(struct fid *fid)
{
	return container_of(fid, struct braid_fi_pep, fid.fid);
}

static struct braid_fi_worker *worker_of(const struct braid_fi_listener *listener)
{
	return listener->workers.all[0];
}

static struct braid_address address_of(const struct braid_fi_listener *listener)
{
	return unresolved_address(msg_endpoint_address(listener->endpoint));
}

/* Releases the worker's lock, and closes the listener if nothing needs it any more. */
static void unlock_and_put(struct braid_fi_listener *listener)
{
	bool is_unused = !listener->pep && !listener->requests;

	if (is_unused)
		braid_fi_worker_close_qp(worker_of(listener), listener->endpoint);
	braid_fi_worker_unlock(worker_of(listener));
	/* The close fails only while another thread is in exit(). */
	if (is_unused && !braid_fi_workers_close(&listener->workers))
		free(listener);
}

static int send_answer(struct braid_fi_listener *listener, const struct braid_address *client,
		       const struct braid_cm_message *message, size_t data_size)
{
	return braid_cm_send(worker_of(listener), listener->endpoint, NULL, client, message,
			     data_size);
}

int braid_fi_connreq_answer(struct braid_fi_connreq *request,
			    const struct braid_cm_message *message, size_t data_size)
{
	struct braid_fi_listener *listener = request->listener;
	int err;

	if (!listener)
		return -FI_EINVAL;
	request->listener = NULL;
	braid_fi_worker_lock(worker_of(listener));
	err = send_answer(listener, &request->client, message, data_size);
	listener->requests--;
	unlock_and_put(listener);
	return err;
}

static const struct braid_cm_message *bare_rejection(struct braid_cm_message *message)
{
	braid_cm_message_init(message, BRAID_CM_REJECT, NULL, 0);
	return message;
}

static int connreq_close(struct fid *fid)
{
	struct braid_fi_connreq *request = container_of(fid, struct braid_fi_connreq, fid);
	struct braid_cm_message message;

	braid_fi_connreq_answer(request, bare_rejection(&message), 0);
	if (!request->is_taken)
		free(request);
	return 0;
}

static struct fi_ops connreq_fid_ops = CLOSE_ONLY(connreq_close);

/* Returns false if memory is short. */
static bool report_request(struct braid_fi_listener *listener, const struct braid_address *client,
			   size_t data_size)
{
	struct braid_fi_pep *pep = listener->pep;
	struct braid_fi_connreq *request = malloc(sizeof(*request));
	struct braid_fi_event *event = malloc(sizeof(*event) + data_size);
	struct fi_info *info = fi_dupinfo(pep->info);
	struct braid_address name = address_of(listener);

	if (!request || !event || !info ||
	    !braid_fi_name_set(info->addr_format, &name, &info->src_addr, &info->src_addrlen) ||
	    !braid_fi_name_set(info->addr_format, client, &info->dest_addr, &info->dest_addrlen)) {
		fi_freeinfo(info);
		free(event);
		free(request);
		return false;
	}
	*request = (struct braid_fi_connreq){
		.fid = { FI_CLASS_CONNREQ, NULL, &connreq_fid_ops },
		.listener = listener,
		.client = *client,
		.name = name,
	};
	info->handle = &request->fid;
	*event = (struct braid_fi_event){
		.type = FI_CONNREQ, .size = data_size, .fid = &pep->fid.fid, .info = info
	};
	memcpy(event->bytes, listener->end.received.data, data_size);
	listener->requests++;
	braid_fi_eq_post(pep->eq, event);
	return true;
}

static void handle_request(struct braid_fi_listener *listener,
			   const struct msg_completion *completion)
{
	const struct braid_fi_pep *pep = listener->pep;
	struct braid_address client = completion->peer;
	struct braid_cm_message message;

	client.features |= listener->end.received.address.features & MSG_ADDRESS_COUNTED;
	if (!pep || !pep->is_listening ||
	    (int)listener->requests >= __atomic_load_n(&pep->backlog, __ATOMIC_RELAXED) ||
	    !report_request(listener, &client, completion->length - BRAID_CM_HEADER_SIZE))
		send_answer(listener, &client, bare_rejection(&message), 0);
}

static void completed(struct braid_cm_end *end, const struct msg_completion *completion)
{
	struct braid_fi_listener *listener = container_of(end, struct braid_fi_listener, end);
	int err;

	if (completion->status == MSG_STATUS_CLOSED || completion->status == MSG_STATUS_DEVICE_GONE)
		return;
	if (braid_cm_received_type(end, completion) == BRAID_CM_REQUEST)
		handle_request(listener, completion);
	err = braid_cm_receive(worker_of(listener), listener->endpoint, end, NULL);
	if (err && err != -FI_ENODEV)
		braid_warn("a passive endpoint has stopped listening: %s", fi_strerror(-err));
}

/* The listener keeps no peer that is gone, and is told the address of each sender. */
static uint64_t find_no_source(const void *av, const struct braid_address *sender)
{
	return MSG_NO_SOURCE;
}

static int open_endpoint(struct braid_fi_listener *listener, uint16_t port, uint64_t job_key)
{
	struct braid_fi_worker *worker = worker_of(listener);
	struct msg_endpoint_config config = { .job_key = job_key,
					      .timeout_ms = listener->workers.settings.timeout_ms };
	int err;

	braid_fi_worker_lock(worker);
	err = braid_fi_worker_enable_follow_up(worker) ?:
		      braid_fi_worker_open_well_known(worker, port, &config, &listener->endpoint);
	if (!err) {
		msg_endpoint_bind(listener->endpoint,
				  &(const struct msg_bindings){ .only_tag = BRAID_CM_TAG,
								.reports_unknown_sources = true,
								.with_sources = true,
								.find_source = find_no_source });
		err = braid_cm_receive(worker, listener->endpoint, &listener->end, NULL);
		if (err)
			braid_fi_worker_close_qp(worker, listener->endpoint);
	}
	braid_fi_worker_unlock(worker);
	if (err)
		braid_fi_workers_close(&listener->workers);
	return err;
}

static int start_listener(struct braid_fi_pep *pep, struct braid_fi_listener *listener)
{
	struct braid_fi_workers *workers = &listener->workers;
	const struct fi_info *info = pep->info;
	struct braid_address source = {};
	uint64_t job_key = 0;

	if (!settings_read(&workers->settings, true))
		return -FI_EINVAL;
	workers->device = braid_fi_choose_device(pep->fabric->fid.api_version, info,
						 &workers->settings);
	if (!workers->device)
		return -FI_ENODEV;
	workers->thread_safe = true;
	listener->end.completed = completed;
	listener->pep = pep;
	braid_fi_source_of(info, &source);
	return job_key_digest(info->domain_attr->auth_key, info->domain_attr->auth_key_size, &job_key) ?:
		       job_key_digest(info->ep_attr->auth_key, info->ep_attr->auth_key_size, &job_key) ?:
		       braid_fi_workers_open(workers, le16toh(source.port), false) ?:
		       open_endpoint(listener, le16toh(source.port), job_key);
}

static int need_listener(struct braid_fi_pep *pep)
{
	struct braid_fi_listener *listener;
	int err;

	if (pep->listener)
		return 0;
	listener = calloc(1, sizeof(*listener));
	err = listener ? start_listener(pep, listener) : -FI_ENOMEM;
	if (err)
		free(listener);
	else
		pep->listener = listener;
	return err;
}

static void drop_listener(struct braid_fi_pep *pep)
{
	if (!pep->listener)
		return;
	braid_fi_worker_lock(worker_of(pep->listener));
	pep->listener->pep = NULL;
	unlock_and_put(pep->listener);
	pep->listener = NULL;
}

int braid_fi_pep_address(struct fid *fid, struct braid_address *address)
{
	int err = need_listener(pep_of(fid));

	if (!err)
		*address = address_of(pep_of(fid)->listener);
	return err;
}

static int pep_getname(struct fid *fid, void *name, size_t *size)
{
	struct braid_address address;

	return braid_fi_pep_address(fid, &address) ?:
		       braid_fi_name_copy(pep_of(fid)->info->addr_format, &address, NULL, name,
					  size);
}

static int pep_setname(struct fid *fid, void *name, size_t size)
{
	struct braid_fi_pep *pep = pep_of(fid);
	struct fi_info *info = pep->info;
	struct braid_address address;

	if (pep->is_listening)
		return -FI_EOPBADSTATE;
	if (!name || !braid_fi_name_parse(info->addr_format, name, size, &address) ||
	    !address_is_well_known(&address))
		return REFUSE(-FI_EINVAL, "only a well-known address can be set as a name");
	if (!braid_fi_name_set(info->addr_format, &address, &info->src_addr, &info->src_addrlen))
		return -FI_ENOMEM;
	drop_listener(pep);
	return need_listener(pep);
}

static int pep_listen(struct fid_pep *fid)
{
	struct braid_fi_pep *pep = pep_of(&fid->fid);
	int err = pep->eq ? need_listener(pep) :
			    REFUSE(-FI_ENOEQ, "the passive endpoint has no event queue bound");

	if (err)
		return err;
	braid_fi_worker_lock(worker_of(pep->listener));
	pep->is_listening = true;
	braid_fi_worker_unlock(worker_of(pep->listener));
	braid_fi_log_listening(pep->listener->endpoint);
	return 0;
}

static int pep_reject(struct fid_pep *fid, struct fid *handle, const void *data, size_t size)
{
	struct braid_fi_connreq *request = container_of(handle, struct braid_fi_connreq, fid);
	struct braid_cm_message message;
	int err;

	if (!handle || handle->fclass != FI_CLASS_CONNREQ)
		return -FI_EINVAL;
	err = braid_cm_message_init(&message, BRAID_CM_REJECT, data, size);
	if (err)
		return err;
	err = braid_fi_connreq_answer(request, &message, size);
	connreq_close(handle);
	return err;
}

static int pep_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	if (!other || other->fclass != FI_CLASS_EQ)
		return -FI_EINVAL;
	return braid_fi_eq_bind(braid_fi_eq_of(other), &pep_of(fid)->eq);
}

static int pep_control(struct fid *fid, int command, void *argument)
{
	if (command != FI_BACKLOG)
		return -FI_ENOSYS;
	if (!argument || *(int *)argument < 1)
		return -FI_EINVAL;
	__atomic_store_n(&pep_of(fid)->backlog, min_u64(*(int *)argument, MAX_BACKLOG),
			 __ATOMIC_RELAXED);
	return 0;
}

static int pep_close(struct fid *fid)
{
	struct braid_fi_pep *pep = pep_of(fid);

	drop_listener(pep);
	braid_fi_eq_release(pep->eq, fid);
	fi_freeinfo(pep->info);
	__atomic_fetch_sub(&pep->fabric->users, 1, __ATOMIC_RELEASE);
	free(pep);
	return 0;
}

static struct fi_ops pep_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = pep_close,
	.bind = pep_bind,
	.control = pep_control,
	.ops_open = UNSUPPORTED,
};

static struct fi_ops_ep pep_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = UNSUPPORTED,
	.getopt = braid_fi_getopt,
	.setopt = UNSUPPORTED,
	.tx_ctx = UNSUPPORTED,
	.rx_ctx = UNSUPPORTED,
	.rx_size_left = UNSUPPORTED,
	.tx_size_left = UNSUPPORTED,
};

static struct fi_ops_cm pep_cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = pep_setname,
	.getname = pep_getname,
	.getpeer = UNSUPPORTED,
	.connect = UNSUPPORTED,
	.listen = pep_listen,
	.accept = UNSUPPORTED,
	.reject = pep_reject,
	.shutdown = UNSUPPORTED,
	.join = UNSUPPORTED,
};

int braid_fi_pep_open(struct fid_fabric *fid, struct fi_info *info, struct fid_pep **opened,
		      void *context)
{
	struct braid_fi_pep *pep;
	int err;

	if (!info || !info->domain_attr || !info->ep_attr || info->ep_attr->type != FI_EP_MSG)
		return REFUSE(-FI_EINVAL, "a passive endpoint needs an info with FI_EP_MSG");
	err = braid_fi_check_info(fid, info, "a passive endpoint");
	if (err)
		return err;
	pep = malloc(sizeof(*pep));
	if (!pep)
		return -FI_ENOMEM;
	*pep = (struct braid_fi_pep){
		.fid = { .fid = { FI_CLASS_PEP, context, &pep_fid_ops },
			 .ops = &pep_ops,
			 .cm = &pep_cm_ops },
		.fabric = container_of(fid, struct braid_fi_fabric, fid),
		.info = fi_dupinfo(info),
		.backlog = DEFAULT_BACKLOG,
	};
	if (!pep->info) {
		free(pep);
		return -FI_ENOMEM;
	}
	__atomic_fetch_add(&pep->fabric->users, 1, __ATOMIC_RELAXED);
	*opened = &pep->fid;
	return 0;
}
