// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Sends braid_log() to libfabric's logger, so that FI_LOG_LEVEL and FI_LOG_PROV control it.
 *
 * The thread of a soft NIC that was never closed runs on after libfabric has unloaded the provider
 * at exit. So the sink counts its calls into libfabric, and makes none after braid_fi_log_stop().
 */
#include <errno.h>
#include <rdma/providers/fi_log.h>
#include <stdatomic.h>

#include "provider/libfabric/objects.h"
#include "util/system.h"

/* A call that a signal handler interrupted to exit() never returns, so waiting has a limit. */
#define STOP_TIMEOUT SEC

static const enum fi_log_level fi_levels[] = {
	[BRAID_LOG_WARN] = FI_LOG_WARN,
	[BRAID_LOG_INFO] = FI_LOG_INFO,
	[BRAID_LOG_DEBUG] = FI_LOG_DEBUG,
};

/* libfabric initialises and cleans up a provider once for each time that it finds the file. */
static atomic_uint load_count;
static atomic_uint active_calls;

static bool sink_enabled(enum braid_log_level level)
{
	bool enabled;

	active_calls++;
	enabled = load_count && fi_log_enabled(&braid_provider, fi_levels[level], FI_LOG_CORE);
	active_calls--;
	return enabled;
}

static void sink_write(enum braid_log_level level, const char *function, int line, const char *text)
{
	int saved_errno = errno;

	active_calls++;
	if (load_count)
		fi_log(&braid_provider, fi_levels[level], FI_LOG_CORE, function, line, "%s\n",
		       text);
	active_calls--;
	errno = saved_errno;
}

void braid_fi_log_start(void)
{
	static const struct braid_log_sink sink = { .enabled = sink_enabled, .write = sink_write };

	load_count++;
	braid_log_set_sink(&sink);
}

void braid_fi_log_stop(void)
{
	uint64_t deadline = braid_now() + STOP_TIMEOUT;

	if (--load_count)
		return;
	while (active_calls && braid_now() < deadline)
		braid_poll_until(NULL, 0, braid_now() + MSEC);
}
