// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* braidctl stats shows each NIC's counters and peers, once as totals or repeatedly as rates. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/peer_name.h"
#include "util/system.h"
#include "tools/braidctl/braidctl.h"

#define CLEAR_SCREEN "\033[H\033[2J"

static const char *const rate_counters[] = { "bytes_sent",	"bytes_received",
					     "packets_sent",	"packets_resent",
					     "shm_bytes_sent",	"shm_bytes_received",
					     "shm_packets_sent" };

/* Maps a NIC's address to its one known process, or to its host if several processes share it. */
static void add_name(json_object *names, json_object *peer)
{
	const char *address = get_text(peer, "address"), *earlier = get_text(names, address);
	char shared[BRAID_PEER_TEXT];

	snprintf(shared, sizeof(shared), "%s at %s", get_text(peer, "host"), address);
	put_text(names, address,
		 *earlier && strcmp(earlier, get_text(peer, "name")) != 0 ? shared :
									    get_text(peer, "name"));
}

/* Gives the NICs' peers the names that the processes have for them. */
static void name_peers(json_object *sample, json_object *found)
{
	json_object *names = json_object_new_object();

	for_each_item(process, found, "processes")
		for_each_item(domain, process, "domains")
			for_each_item(endpoint, domain, "endpoints")
				for_each_item(peer, endpoint, "peer_names")
					add_name(names, peer);
	for_each_item(nic, sample, "nics")
		for_each_item(peer, nic, "peers")
			if (*get_text(names, get_text(peer, "address")))
				put_text(peer, "name", get_text(names, get_text(peer, "address")));
	json_object_put(names);
}

/* Returns one list of PCI and soft NICs. Each has an "id", which matches it across samples. */
static json_object *take_sample(pid_t pid)
{
	json_object *found = json_object_new_object(), *sample = json_object_new_object();
	json_object *nics = put_list(sample, "nics");
	char id[64];

	add_devices(found, true);
	if (!add_processes(found, pid, INSPECT_NICS))
		exit(EXIT_FAILURE);
	put_number(sample, "time_ns", braid_now());
	for_each_item(device, found, "devices") {
		put_text(device, "id", get_text(device, "slot"));
		json_object_array_add(nics, json_object_get(device));
	}
	for_each_item(process, found, "processes") {
		if (*get_text(process, "error")) {
			snprintf(id, sizeof(id), "process %" PRIu64, get_number(process, "pid"));
			put_text(process, "id", id);
			put_text(process, "nic", "unknown");
			json_object_array_add(nics, json_object_get(process));
		}
		for_each_item(domain, process, "domains") {
			if (!json_object_object_get(domain, "counters") &&
			    !json_object_object_get(domain, "shm_counters") &&
			    !*get_text(domain, "error"))
				continue;
			snprintf(id, sizeof(id), "process %" PRIu64 ", domain %zu",
				 get_number(process, "pid"), domain_at);
			put_text(domain, "id", id);
			put_number(domain, "pid", get_number(process, "pid"));
			json_object_array_add(nics, json_object_get(domain));
		}
	}
	name_peers(sample, found);
	json_object_put(found);
	return sample;
}

static json_object *find(json_object *object, const char *list, const char *key, json_object *like)
{
	for_each_item(item, object, list)
		if (!strcmp(get_text(item, key), get_text(like, key)))
			return item;
	return NULL;
}

/* Fills "per_second". A counter that is new, or was reset, counts as having grown from zero. */
static void add_rates(json_object *to, json_object *now, json_object *before, uint64_t time)
{
	json_object *rates = json_object_object_get(to, "per_second");

	if (!rates) {
		rates = json_object_new_object();
		json_object_object_add(to, "per_second", rates);
	}
	for (size_t i = 0; i < ARRAY_SIZE(rate_counters); i++) {
		uint64_t new = get_number(now, rate_counters[i]),
			 old = get_number(before, rate_counters[i]);

		if (json_object_object_get(now, rate_counters[i]))
			put_number(rates, rate_counters[i],
				   (uint64_t)((double)(new >= old ? new - old : new) * SEC /
					      (double)time));
	}
}

static void add_all_rates(json_object *sample, json_object *last)
{
	uint64_t time = get_number(sample, "time_ns") - get_number(last, "time_ns");

	for_each_item(nic, sample, "nics") {
		json_object *previous = find(last, "nics", "id", nic);

		if (json_object_object_get(previous, "shm_counters"))
			add_rates(nic, json_object_object_get(nic, "shm_counters"),
				  json_object_object_get(previous, "shm_counters"), time);
		if (!json_object_object_get(previous, "counters"))
			continue;
		add_rates(nic, json_object_object_get(nic, "counters"),
			  json_object_object_get(previous, "counters"), time);
		for_each_item(peer, nic, "peers")
			add_rates(peer, peer, find(previous, "peers", "address", peer), time);
	}
}

static void show_peers(json_object *nic, bool live)
{
	if (!json_object_object_get(nic, "peers"))
		puts("  its peers are shown only to root, with debugfs mounted");
	if (get_item(nic, "peers", 0))
		printf("  %10s %10s %10s %9s  %-31s %s\n", live ? "MB/s" : "MB sent",
		       live ? "packets/s" : "packets", live ? "resent/s" : "resent", "RTT, us",
		       "paths working, failing, in all", "peer");
	for_each_item(peer, nic, "peers") {
		json_object *counts = live ? json_object_object_get(peer, "per_second") : peer;
		char paths[64];

		snprintf(paths, sizeof(paths), "%" PRIu64 ", %" PRIu64 ", %" PRIu64,
			 get_number(peer, "paths_working"), get_number(peer, "paths_failing"),
			 get_number(peer, "paths"));
		printf("  %10.2f %10" PRIu64 " %10" PRIu64 " %9.1f  %-31s %s\n",
		       (double)get_number(counts, "bytes_sent") / 1e6,
		       get_number(counts, "packets_sent"), get_number(counts, "packets_resent"),
		       (double)get_number(peer, "round_trip_ns") / USEC, paths,
		       get_text(peer, "name"));
	}
}

static void show_totals(json_object *counters)
{
	json_object_object_foreach(counters, name, value)
		printf("  %-24s %10" PRIu64 "\n", name, json_object_get_uint64(value));
}

static void show_shm(json_object *counters, json_object *rates)
{
	if (rates)
		printf("  shared memory: %.2f MB/s out, %.2f MB/s in, %" PRIu64 " packets/s\n",
		       (double)get_number(rates, "shm_bytes_sent") / 1e6,
		       (double)get_number(rates, "shm_bytes_received") / 1e6,
		       get_number(rates, "shm_packets_sent"));
	else
		show_totals(counters);
}

static void show_nic(json_object *nic)
{
	json_object *rates = json_object_object_get(nic, "per_second");
	json_object *counters = json_object_object_get(nic, "counters");
	json_object *shm_counters = json_object_object_get(nic, "shm_counters");

	printf("%s (%s)\n", get_text(nic, "nic"), get_text(nic, "id"));
	if (json_object_is_type(shm_counters, json_type_object))
		show_shm(shm_counters, rates);
	if (!json_object_is_type(counters, json_type_object)) {
		if (!shm_counters)
			printf("  %s\n", *get_text(nic, "error") ? get_text(nic, "error") :
								   get_text(nic, "state"));
		return;
	}
	if (rates) {
		printf("  %.2f MB/s out, %.2f MB/s in, %" PRIu64 " packets/s, %" PRIu64
		       " resent/s\n",
		       (double)get_number(rates, "bytes_sent") / 1e6,
		       (double)get_number(rates, "bytes_received") / 1e6,
		       get_number(rates, "packets_sent"), get_number(rates, "packets_resent"));
	} else {
		show_totals(counters);
	}
	show_peers(nic, rates);
}

static void show(json_object *sample)
{
	if (!get_item(sample, "nics", 0))
		puts("There is no PCI NIC, and no process of yours has a soft one.");
	for_each_item(nic, sample, "nics")
		show_nic(nic);
}

int run_stats(const struct args *args)
{
	json_object *last = take_sample(args->pid);

	if (!args->interval) {
		print_result(args, last, show);
		return EXIT_SUCCESS;
	}
	for (uint64_t shown = 0; !ferror(stdout) && (!args->count || shown < args->count);
	     shown++) {
		json_object *sample;

		braid_poll_until(NULL, 0, get_number(last, "time_ns") + args->interval);
		sample = take_sample(args->pid);
		add_all_rates(sample, last);
		json_object_put(last);
		last = json_object_get(sample);
		if (!args->json)
			fputs(isatty(STDOUT_FILENO) ? CLEAR_SCREEN : shown ? "\n" : "", stdout);
		print_result(args, sample, show);
	}
	json_object_put(last);
	return EXIT_SUCCESS;
}
