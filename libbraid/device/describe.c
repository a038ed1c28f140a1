// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "libbraid/device/describe.h"

#include <endian.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

#include "util/peer_name.h"

const char *device_status_text(int status)
{
#define STATUS_TEXT(name, text) text,
	static const char *const texts[] = { BRAID_STATUSES(STATUS_TEXT) };
#undef STATUS_TEXT

	if (status < 0 || status >= BRAID_STATUS_COUNT)
		return "the NIC gave a status that this provider does not know";
	return texts[status];
}

const char *const braid_counter_names[BRAID_COUNTER_COUNT] = {
#define COUNTER_NAME(name) #name,
	BRAID_COUNTERS(COUNTER_NAME)
#undef COUNTER_NAME
};

void device_describe_peer(const struct braid_peer *peer, struct json *json)
{
	struct braid_sockaddr address = { .port = le16toh(peer->port) };
	char text[BRAID_PEER_TEXT];

	memcpy(&address.ip, peer->ip, sizeof(address.ip));
	json_open(json, NULL, '{');
	json_string(json, "address", braid_format_sockaddr(&address, text));
	json_string(json, "name", braid_format_peer(&address, NULL, text));
	json_number(json, "paths", peer->paths);
	json_number(json, "paths_working", peer->paths_working);
	json_number(json, "paths_failing", peer->paths_failing);
	json_number(json, "round_trip_ns", le64toh(peer->round_trip_ns));
	json_number(json, "bytes_in_flight", le64toh(peer->bytes_in_flight));
	json_number(json, "bytes_sent", le64toh(peer->bytes_sent));
	json_number(json, "packets_sent", le64toh(peer->packets_sent));
	json_number(json, "packets_resent", le64toh(peer->packets_resent));
	json_close(json, '}');
}

void device_describe(struct braid_device *device, struct json *json)
{
	struct braid_peer peers[BRAID_PEERS_PER_RESPONSE];
	uint64_t counters[BRAID_COUNTER_COUNT];

	if (!device->backend->read_peers || device->backend->read_counters(device, counters))
		return;
	json_open(json, "counters", '{');
	for (size_t i = 0; i < BRAID_COUNTER_COUNT; i++)
		json_number(json, braid_counter_names[i], counters[i]);
	json_close(json, '}');

	json_open(json, "peers", '[');
	for (uint32_t i = 0; i < BRAID_MAX_PEERS_LISTED; i++) {
		if ((i % BRAID_PEERS_PER_RESPONSE == 0 &&
		     device->backend->read_peers(device, i, peers)) ||
		    !peers[i % BRAID_PEERS_PER_RESPONSE].port)
			break;
		device_describe_peer(&peers[i % BRAID_PEERS_PER_RESPONSE], json);
	}
	json_close(json, ']');
}

void device_print_counters(const uint64_t counters[BRAID_COUNTER_COUNT], const char *const *names,
			   const uint64_t *values, size_t count)
{
	char text[PIPE_BUF];
	size_t used = 0;

	for (size_t i = 0; i < BRAID_COUNTER_COUNT + count && used < sizeof(text); i++) {
		bool is_nics = i < BRAID_COUNTER_COUNT;

		used += snprintf(text + used, sizeof(text) - used, "braid: %s=%" PRIu64 "\n",
				 is_nics ? braid_counter_names[i] : names[i - BRAID_COUNTER_COUNT],
				 is_nics ? counters[i] : values[i - BRAID_COUNTER_COUNT]);
	}
	fputs(text, stderr);
}
