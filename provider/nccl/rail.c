// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/nccl/rail.h"

#include "util/log.h"

struct rail rails[MAX_RAILS];
uint32_t rail_count;

static const struct rail_callbacks *upper;

/* There is no address vector, so the state of any peer is freed once that peer is gone. */
static uint64_t find_no_source(const void *av, const struct braid_address *sender)
{
	return MSG_NO_SOURCE;
}

static bool add_rail(const struct settings *settings, uint8_t interface, bool has_worker,
		     bool is_bulk)
{
	const struct msg_endpoint_config config = { .timeout_ms = settings->timeout_ms };
	struct braid_device_info device = settings->devices[interface];
	struct rail *rail = &rails[rail_count];
	struct braid_error error;
	int err;

	device.has_worker = has_worker;
	/* The plugin spends all of FI_BRAID_WORKERS on workers. */
	device.send_threads = 0;
	if (braid_domain_open(&rail->domain, settings, &device, true))
		return false;
	rail->interface = interface;
	rail->is_bulk = is_bulk;
	list_init(&rail->completions);
	braid_domain_lock(&rail->domain);
	err = msg_endpoint_open(rail->domain.worker, &config, &rail->endpoint, &error);
	if (!err)
		msg_endpoint_bind(rail->endpoint,
				  &(struct msg_bindings){ .sends = &rail->completions,
							  .receives = &rail->completions,
							  .is_connected = true,
							  .find_source = find_no_source,
							  .find_process = upper->find_process });
	braid_domain_unlock(&rail->domain);
	if (err) {
		braid_warn("%s", error.text);
		braid_domain_close(&rail->domain);
		return false;
	}
	rail_count++;
	return true;
}

/* An interface that the user did not name may not reach the other hosts, so only the best is used. */
static uint32_t count_interfaces(const struct settings *settings)
{
	uint32_t count = 1;

	while (count < min_u64(settings->device_count, BRAID_MAX_WORKER_THREADS) &&
	       !settings->devices[count].is_fallback)
		count++;
	return count;
}

bool rails_open(struct settings *settings, const struct rail_callbacks *callbacks)
{
	uint32_t interfaces = count_interfaces(settings), workers = settings->workers;

	upper = callbacks;
	/* NCCL has shared memory of its own for ranks of one host. */
	settings->shm = false;
	/* A PCI NIC does its own copying. */
	if (device_is_pci(settings->devices))
		workers = 0;
	if (!add_rail(settings, 0, false, !workers))
		return false;
	for (uint32_t i = !workers; i < max_u64(workers, interfaces); i++) {
		if (!add_rail(settings, i % interfaces, workers, true))
			return false;
	}
	braid_log(BRAID_LOG_INFO, "using %s and %u more NICs, with %u worker threads",
		  settings->devices->name, interfaces - 1, workers ? rail_count - 1 : 0);
	return true;
}

/* A callback may post to any rail, so it runs on a copy, with this rail unlocked. */
static void progress(struct rail *rail)
{
	struct msg_completion *first;

	rail_lock(rail);
	msg_worker_progress(rail->domain.worker);
	while ((first = list_first(&rail->completions, struct msg_completion, entry))) {
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): freeing one takes it out of the list */
		const struct msg_completion completion = *first;
		struct operation *operation = completion.context;

		msg_completion_free(first);
		rail_unlock(rail);
		if (operation)
			operation->done(operation, &completion);
		else if (completion.has_data)
			upper->write_arrived(completion.data, completion.length);
		rail_lock(rail);
	}
	rail_unlock(rail);
}

/* The first rail goes first, so that a peer's last writes are seen in the same call as its end. */
void rails_progress(void)
{
	for (uint32_t i = 0; i < rail_count; i++)
		progress(&rails[i]);
}

void rails_lock(void)
{
	for (uint32_t i = 0; i < rail_count; i++)
		rail_lock(&rails[i]);
}

void rails_unlock(void)
{
	for (uint32_t i = 0; i < rail_count; i++)
		rail_unlock(&rails[i]);
}
