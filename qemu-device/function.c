// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "qemu-device/function.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "util/system.h"
#include "qemu-device/report.h"
#include "qemu-device/robust_futex.h"

#define SHARING_HINT \
	"start QEMU with -object memory-backend-memfd,id=ram,size=SIZE,share=on -machine memory-backend=ram"

#define ADMIN_ADDRESS(function, member, index)                                \
	((function)->admin_area + offsetof(struct braid_admin_area, member) + \
	 (index) * sizeof(((struct braid_admin_area *)NULL)->member[0]))

static void raise_vector(const struct function *function, enum braid_vector vector)
{
	if (function->vectors[vector] >= 0)
		eventfd_write(function->vectors[vector], 1);
}

static void *map_memory(void *host, uint64_t address, size_t length, bool write)
{
	struct function *function = host;
	void *memory;

	if (!config_allows_dma(&function->config))
		return NULL;
	memory = dma_find(&function->dma, address, length, write);
	if (!memory && dma_is_unshared(&function->dma, address))
		report("cannot reach the guest's memory at 0x%" PRIx64 ": it is not shared (%s)",
		       address, SHARING_HINT);
	return memory;
}

static bool set_flag(struct function *function, uint64_t address)
{
	uint8_t *flag = map_memory(function, address, 1, true);

	if (flag)
		__atomic_store_n(flag, 1, __ATOMIC_RELEASE);
	return flag;
}

/* All CQs share one vector, so a byte for each CQ tells the driver which ones have events. */
static void notify_cq(void *host, uint32_t cq)
{
	struct function *function = host;

	if (set_flag(function, ADMIN_ADDRESS(function, cq_events, cq)))
		raise_vector(function, BRAID_VECTOR_COMPLETION);
}

/* The admin area of a driver that has not enabled verbs has no room for events. */
static void raise_event(void *host, enum braid_event event, uint32_t number)
{
	struct function *function = host;
	uint64_t events = event == BRAID_EVENT_SRQ_LIMIT ?
				  ADMIN_ADDRESS(function, srq_events, number) :
				  ADMIN_ADDRESS(function, qp_events, number);
	uint64_t summary = function->admin_area + offsetof(struct braid_admin_area, async_pending);

	if (function->features & BRAID_FEATURE_VERBS && set_flag(function, events + event) &&
	    set_flag(function, summary))
		raise_vector(function, BRAID_VECTOR_COMPLETION);
}

/* Puts the device in the failed state. The interrupt saves a waiting driver from timing out. */
static void fail(struct function *function, const char *cause)
{
	report("the device has failed until its next reset: %s", cause);
	braid_nic_reset(function->nic);
	robust_futex_unregister();
	function->state = BRAID_STATE_FAILED;
	raise_vector(function, BRAID_VECTOR_ADMIN);
}

/* Maps part of the admin area. If that is impossible, fails the device and returns NULL. */
static void *map_admin(struct function *function, uint64_t address, size_t length, bool write)
{
	void *memory = map_memory(function, address, length, write);

	if (!memory)
		fail(function, config_allows_dma(&function->config) ?
				       "the admin queue is not in DMA-mapped memory" :
				       "the driver has not enabled bus mastering");
	return memory;
}

/*
 * QEMU passes the file behind guest memory even if it mapped that file privately. We then see none
 * of the guest's writes, so the first admin command reads as zeroes.
 */
static bool looks_unshared(const struct function *function, const struct braid_command *command)
{
	return !function->commands_done && !command->opcode;
}

static void run_command(struct function *function)
{
	uint32_t slot = function->commands_done % BRAID_ADMIN_DEPTH;
	bool phase = !(function->commands_done & BRAID_ADMIN_DEPTH);
	struct braid_response response = { 0 }, *response_slot;
	struct braid_command command, *command_slot;

	command_slot = map_admin(function, ADMIN_ADDRESS(function, commands, slot), sizeof(command),
				 false);
	if (!command_slot)
		return;
	response_slot = map_admin(function, ADMIN_ADDRESS(function, responses, slot),
				  sizeof(response), true);
	if (!response_slot)
		return;
	memcpy(&command, command_slot, sizeof(command));
	if (looks_unshared(function, &command)) {
		fail(function,
		     "the first admin command is blank, so the guest's memory is probably not shared (" SHARING_HINT
		     ")");
		return;
	}
	braid_nic_admin(function->nic, &command, &response);
	memcpy(response_slot, &response, offsetof(struct braid_response, flags));
	__atomic_store_n(&response_slot->flags, phase ? BRAID_RESPONSE_PHASE : 0, __ATOMIC_RELEASE);
	function->commands_done++;
}

static void run_commands(struct function *function, uint32_t posted)
{
	if (function->state == BRAID_STATE_FAILED)
		raise_vector(function, BRAID_VECTOR_ADMIN);
	if (function->state != BRAID_STATE_RUNNING || posted == function->commands_done)
		return;
	if (posted - function->commands_done > BRAID_ADMIN_DEPTH)
		fail(function, "the driver posted more admin commands than the queue holds");
	while (function->state == BRAID_STATE_RUNNING && function->commands_done != posted)
		run_command(function);
	raise_vector(function, BRAID_VECTOR_ADMIN);
}

static bool check_features(struct function *function)
{
	uint32_t unknown = function->features & ~BRAID_FEATURES_SUPPORTED;
	uint32_t missing = BRAID_FEATURES_REQUIRED & ~function->features;
	char cause[128];

	if (!unknown && !missing)
		return true;
	snprintf(cause, sizeof(cause), "the driver %s features %#x (upgrade %s)",
		 unknown ? "has enabled the unknown" : "lacks the required", unknown ?: missing,
		 unknown ? "braid-nic" : "braid.ko");
	fail(function, cause);
	return false;
}

static size_t admin_area_size(const struct function *function)
{
	if (function->features & BRAID_FEATURE_VERBS)
		return sizeof(struct braid_admin_area);
	return offsetof(struct braid_admin_area, async_pending);
}

static void start(struct function *function)
{
	uint64_t area = (uint64_t)function->admin_high << 32 | function->admin_low;
	uint32_t *running;

	if (function->state != BRAID_STATE_RESET) {
		fail(function, "the driver started it twice");
		return;
	}
	if (!check_features(function))
		return;
	if (area % BRAID_PAGE_SIZE) {
		fail(function, "the admin queue is not page aligned");
		return;
	}
	for (size_t at = 0; at < admin_area_size(function); at += BRAID_PAGE_SIZE) {
		if (!map_admin(function, area + at, 1, true))
			return;
	}
	function->admin_area = area;
	running = map_admin(function, area + offsetof(struct braid_admin_area, running),
			    sizeof(*running), true);
	if (!running)
		return;
	/* The guest reads this word to learn whether braid-nic is still alive. */
	robust_futex_register(running);
	function->commands_done = 0;
	function->state = BRAID_STATE_RUNNING;
}

static void stop(struct function *function)
{
	uint64_t address = function->admin_area + offsetof(struct braid_admin_area, running);
	uint32_t *running = NULL;

	if (function->state == BRAID_STATE_RUNNING)
		running = map_memory(function, address, sizeof(*running), true);
	braid_nic_reset(function->nic);
	if (running)
		__atomic_store_n(running, 0, __ATOMIC_RELEASE);
	robust_futex_unregister();
	function->state = BRAID_STATE_RESET;
}

uint32_t function_read_register(const struct function *function, size_t offset)
{
	if (function->absent)
		return UINT32_MAX;
	switch (offset) {
	case BRAID_REG_VERSION:
		return BRAID_DEVICE_VERSION;
	case BRAID_REG_STATE:
		return function->state;
	case BRAID_REG_ADMIN_LOW:
		return function->admin_low;
	case BRAID_REG_ADMIN_HIGH:
		return function->admin_high;
	case BRAID_REG_FEATURES_OFFERED:
		return BRAID_FEATURES_SUPPORTED;
	case BRAID_REG_FEATURES_REQUIRED:
		return BRAID_FEATURES_REQUIRED;
	default:
		return 0;
	}
}

void function_write_register(struct function *function, size_t offset, uint32_t value)
{
	if (function->absent)
		return;
	switch (offset) {
	case BRAID_REG_CONTROL:
		if (value == BRAID_CONTROL_RESET)
			stop(function);
		else if (value == BRAID_CONTROL_START)
			start(function);
		break;
	case BRAID_REG_ADMIN_LOW:
		function->admin_low = value;
		break;
	case BRAID_REG_ADMIN_HIGH:
		function->admin_high = value;
		break;
	case BRAID_REG_FEATURES_ENABLED:
		if (function->state == BRAID_STATE_RESET)
			function->features = value;
		break;
	case BRAID_REG_ADMIN_DOORBELL:
		run_commands(function, value);
		break;
	default:
		break;
	}
}

void function_write_doorbell(struct function *function, size_t offset, uint32_t value)
{
	if (function->state == BRAID_STATE_RUNNING && offset % BRAID_PAGE_SIZE == 0)
		braid_nic_doorbell(function->nic, offset / BRAID_PAGE_SIZE, value);
}

void function_write_config(struct function *function, size_t offset, const void *data,
			   size_t length)
{
	if (config_write(&function->config, offset, data, length))
		function_reset(function);
}

void function_set_vector(struct function *function, enum braid_vector vector, int fd)
{
	if (function->vectors[vector] >= 0)
		close(function->vectors[vector]);
	function->vectors[vector] = fd;
}

void function_reset(struct function *function)
{
	stop(function);
	if (function->absent)
		config_set_absent(&function->config);
	else
		config_reset(&function->config);
	function->features = 0;
	function->admin_low = 0;
	function->admin_high = 0;
}

void function_set_absent(struct function *function, bool absent)
{
	if (function->absent == absent)
		return;
	function->absent = absent;
	function_reset(function);
}

void function_detach(struct function *function)
{
	function_reset(function);
	dma_clear(&function->dma);
	for (int vector = 0; vector < BRAID_VECTORS; vector++)
		function_set_vector(function, vector, -1);
}

bool function_init(struct function *function, struct braid_link *link,
		   const struct braid_cipher *cipher)
{
	const struct braid_nic_config config = {
		.link = link,
		.host = function,
		.map = map_memory,
		.interrupt = notify_cq,
		.event = raise_event,
		.random = braid_random,
		.cipher = cipher,
		.polls = true,
	};

	*function = (struct function){ .state = BRAID_STATE_RESET };
	for (int vector = 0; vector < BRAID_VECTORS; vector++)
		function->vectors[vector] = -1;
	config_reset(&function->config);
	robust_futex_init();
	function->nic = braid_nic_create(&config);
	return function->nic;
}

void function_destroy(struct function *function)
{
	function_detach(function);
	braid_nic_destroy(function->nic);
}
