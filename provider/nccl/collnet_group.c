// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Forms and ends the groups of a CollNet communicator. */
#include "provider/nccl/collnet_group.h"

#include <errno.h>
#include <stdio.h>

#include "util/system.h"
#include "libbraid/runtime/group_id.h"
#include "provider/nccl/collnet.h"
#include "provider/nccl/log.h"
#include "provider/nccl/plugin.h"

/* NCCL has just gathered every rank's handle, so only a silent switch makes a join this slow. */
#define JOIN_TIMEOUT (30 * SEC)
#define JOIN_POLL_INTERVAL (100 * USEC)

/* The rails that have a QP for the switch. */
static struct rail *member_rails[MAX_GROUPS];
static uint32_t member_count;

/* Only the first interface is known to reach the switch. */
static bool open_members(void)
{
	struct braid_sockaddr address;
	struct braid_error error;
	int err = 0;

	if (member_count)
		return true;
	if (!settings_resolve_switch(&plugin_settings, &rails->domain.device.ip, &address))
		return false;
	for (uint32_t i = 0; i < rail_count && member_count < MAX_GROUPS && !err; i++) {
		if (!rails[i].is_bulk || rails[i].interface)
			continue;
		rail_lock(&rails[i]);
		err = msg_member_open(rails[i].endpoint, &address, plugin_settings.timeout_ms,
				      &error);
		rail_unlock(&rails[i]);
		if (err)
			braid_warn("%s", error.text);
		else
			member_rails[member_count++] = &rails[i];
	}
	return member_count;
}

/* NCCL agrees among all ranks on whether they have a device, but not on whether listen() worked. */
enum nccl_result collnet_devices(int *count)
{
	plugin_lock();
	*count = plugin_settings.switch_address.port && open_members() ? NCCL_DEVICES : 0;
	plugin_unlock();
	return NCCL_SUCCESS;
}

enum nccl_result collnet_listen(void *bytes, void **listener)
{
	struct nccl_handle handle;
	enum nccl_result result = comm_listen(&handle, listener);

	if (result)
		return result;
	handle.secret = braid_random(NULL);
	for (uint32_t i = 0; i < member_count; i++)
		handle.group_ports[i] = msg_endpoint_address(member_rails[i]->endpoint)->port;
	memcpy(bytes, &handle, sizeof(handle));
	return NCCL_SUCCESS;
}

static bool has_nic(const struct nccl_handle *handle, const struct braid_sockaddr *nic)
{
	bool has_port = le16toh(handle->name.address.port) == nic->port;

	for (uint32_t i = 0; i < MAX_GROUPS; i++)
		has_port |= le16toh(handle->group_ports[i]) == nic->port;
	return has_port && !memcmp(handle->name.address.ip, &nic->ip, sizeof(nic->ip));
}

char *collnet_explain(const struct collnet *collnet, const struct braid_sockaddr *culprit,
		      enum msg_status status)
{
	const struct braid_process *process = NULL;
	char name[BRAID_PEER_TEXT] = "the switch", *text;

	for (uint32_t rank = 0; culprit->port && rank < collnet->ranks; rank++) {
		if (has_nic(&collnet->handles[rank], culprit))
			process = &collnet->handles[rank].name.process;
	}
	if (culprit->port)
		braid_format_peer(culprit, process, name);
	return asprintf(&text, "collective with %s: %s", name, msg_status_text(status)) < 0 ? NULL :
											      text;
}

void collnet_leave(struct collnet *collnet)
{
	collnet_drop_calls(collnet);
	for (uint32_t i = 0; i < collnet->group_count && collnet->groups[i].group; i++) {
		rail_lock(collnet->groups[i].rail);
		msg_leave(collnet->groups[i].rail->endpoint, collnet->groups[i].group);
		rail_unlock(collnet->groups[i].rail);
	}
	collnet->group_count = 0;
}

static void collnet_free(struct collnet *collnet)
{
	collnet_leave(collnet);
	free(collnet->handles);
	free(collnet->addresses);
	free(collnet);
}

/* Takes as many groups as every rank has rails for. */
static bool read_handles(struct collnet *collnet, void *handles[])
{
	collnet->group_count = member_count;
	for (uint32_t rank = 0; rank < collnet->ranks; rank++) {
		struct nccl_handle *handle = &collnet->handles[rank];

		if (!comm_read_handle(handles[rank], handle))
			return false;
		collnet->addresses[rank] = handle->name.address;
		while (collnet->group_count && !handle->group_ports[collnet->group_count - 1])
			collnet->group_count--;
	}
	return collnet->group_count;
}

static struct collnet *collnet_new(void *handles[], uint32_t ranks, uint32_t rank)
{
	struct collnet *collnet = malloc(sizeof(*collnet));

	if (!collnet)
		return NULL;
	*collnet = (struct collnet){ .ranks = ranks,
				     .rank = rank,
				     .handles = calloc(ranks, sizeof(*collnet->handles)),
				     .addresses = calloc(ranks, sizeof(*collnet->addresses)) };
	list_init(&collnet->queued);
	list_init(&collnet->posted);
	if (collnet->handles && collnet->addresses && read_handles(collnet, handles))
		return collnet;
	collnet_free(collnet);
	return NULL;
}

static void joined(void *owner, struct coll_failure failure)
{
	struct collnet *collnet = owner;

	collnet->joined += !failure.status;
	if (!collnet->join_failure.status)
		collnet->join_failure = failure;
}

static void start_joins(struct collnet *collnet)
{
	for (uint32_t i = 0; i < collnet->group_count && !collnet->join_failure.status; i++) {
		struct coll_join join = { .rank = collnet->rank,
					  .members = collnet->ranks,
					  .admits_any_source = true,
					  .names = collnet->addresses,
					  .joined = joined,
					  .owner = collnet };
		struct rail *rail = member_rails[i];

		collnet->groups[i].rail = rail;
		rail_lock(rail);
		/* With a communicator key, no count of earlier joins is needed. */
		if (group_ids_join(NULL, rail->endpoint, &join, 0,
				   mix64(le64toh(collnet->handles->secret) + i) | 1,
				   &collnet->groups[i].group))
			collnet->join_failure.status = COLL_NO_RESOURCES;
		rail_unlock(rail);
	}
}

/* Returns how long the plugin's lock was released. */
static uint64_t pause_and_progress(void)
{
	uint64_t start = braid_now();

	plugin_unlock();
	braid_poll_until(NULL, 0, start + JOIN_POLL_INTERVAL);
	plugin_lock();
	rails_progress();
	return braid_now() - start;
}

static bool wait_for_joins(const struct comm *comm, struct collnet *collnet)
{
	uint64_t waited = 0;

	while (collnet->joined < collnet->group_count && !collnet->join_failure.status) {
		if (comm->failure || waited > JOIN_TIMEOUT)
			collnet->join_failure.status = comm->failure ? COLL_LEFT : COLL_NO_SWITCH;
		else /* A pause of this process is no silence of the switch, which others may have joined. */
			waited += min_u64(pause_and_progress(), SEC);
	}
	return !collnet->join_failure.status;
}

static bool notify_next(const struct collnet *collnet, enum nccl_message_type type)
{
	const struct nccl_handle *next = &collnet->handles[(collnet->rank + 1) % collnet->ranks];

	return comm_notify(&next->name.address, le32toh(next->comm), type);
}

/* Waits for so many JOINEDs. In the first lap no rank has succeeded, so a later CLOSE counts too. */
static bool wait_for_previous(struct comm *comm, struct collnet *collnet, uint32_t count,
			      bool is_first_lap)
{
	const struct braid_address *previous =
		&collnet->addresses[(collnet->rank + collnet->ranks - 1) % collnet->ranks];

	while (comm->joined_messages < count && !comm->failure) {
		comm_watch(comm, previous);
		pause_and_progress();
	}
	comm_watch(comm, NULL);
	if (comm->joined_messages < count || (is_first_lap && comm->failure))
		collnet->join_failure = (struct coll_failure){ .status = COLL_LEFT,
							       .host = address_sockaddr(previous) };
	return !collnet->join_failure.status;
}

/*
 * A switch that dies may have answered only some ranks, and NCCL hangs unless all use it or none does.
 * So a JOINED goes from rank 0 to the last rank, which then knows that all have joined, and on round.
 */
static bool agree(struct comm *comm, struct collnet *collnet)
{
	uint32_t first = collnet->rank != 0, laps = collnet->rank + 1 == collnet->ranks ? 1 : 2;

	for (uint32_t count = first; count < first + laps; count++) {
		if (!wait_for_previous(comm, collnet, count, count == first))
			return false;
		if (!notify_next(collnet, NCCL_JOINED)) {
			collnet->join_failure.status = COLL_NO_RESOURCES;
			return false;
		}
	}
	return true;
}

/*
 * NCCL lets each host fall back to the ring by itself, so a rank that gives up tells the next rank, and
 * that the next.
 */
static enum nccl_result give_up(struct collnet *collnet)
{
	char *why = collnet_explain(collnet, &collnet->join_failure.host,
				    msg_status_from_coll(collnet->join_failure.status));

	nccl_fail(NCCL_SYSTEM_ERROR, "this communicator cannot use the switch: %s", why ?: "");
	free(why);
	notify_next(collnet, NCCL_CLOSE);
	collnet_free(collnet);
	return NCCL_SYSTEM_ERROR;
}

enum nccl_result collnet_connect(void *handles[], int ranks, int rank, void *listener,
				 void **connected)
{
	enum nccl_result result = NCCL_SYSTEM_ERROR;
	struct comm *comm = listener;
	struct collnet *collnet;

	*connected = NULL;
	plugin_lock();
	collnet = collnet_new(handles, ranks, rank);
	if (collnet) {
		start_joins(collnet);
		result = wait_for_joins(comm, collnet) && agree(comm, collnet) ? NCCL_SUCCESS :
										 give_up(collnet);
	}
	if (!result) {
		braid_log(BRAID_LOG_INFO, "rank %d of %d joined %u groups at the switch", rank,
			  ranks, collnet->group_count);
		comm->collnet = collnet;
		comm->handles++;
		*connected = comm;
	}
	plugin_unlock();
	return result;
}

enum nccl_result collnet_close(void *closing)
{
	struct comm *comm = closing;

	plugin_lock();
	collnet_free(comm->collnet);
	comm->collnet = NULL;
	plugin_unlock();
	return comm_close(comm);
}
