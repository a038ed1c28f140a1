// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* braidctl list and pending show the NICs, the processes, and what their endpoints wait for. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "tools/braidctl/braidctl.h"

static void show_operation(json_object *operation)
{
	const char *kind = get_text(operation, "kind"), *tag = get_text(operation, "tag");
	const char *peer = get_text(operation, "peer_name");

	printf("    %s", kind);
	if (strcmp(kind, "collective") != 0) {
		printf(strstr(kind, "receive") || strstr(kind, "message") ? " from " : " to ");
		fputs(*peer ? peer : "anybody", stdout);
	}
	/* MPI libraries keep the application's tag in the low bits of the libfabric tag. */
	if (*tag)
		printf(", tag %s (low bits: %llu)", tag, strtoull(tag, NULL, 16) & INT32_MAX);
	if (*get_text(operation, "ignore"))
		printf(", ignoring %s", get_text(operation, "ignore"));
	if (*get_text(operation, "data"))
		printf(", data %s", get_text(operation, "data"));
	if (json_object_object_get(operation, "count"))
		printf(": %" PRIu64 "\n", get_number(operation, "count"));
	else
		printf(", %" PRIu64 " bytes\n", get_number(operation, "bytes"));
}

/* A NIC that has no driver cannot say. */
static const char *encryption_of(json_object *object)
{
	if (!json_object_object_get(object, "encrypted"))
		return "";
	return get_bool(object, "encrypted") ? "encrypted" : "not encrypted";
}

static void show_endpoint(json_object *domain, json_object *endpoint)
{
	printf("  endpoint %s on %s", get_text(endpoint, "address"), get_text(domain, "nic"));
	if (json_object_object_get(endpoint, "pending"))
		puts(get_item(endpoint, "pending", 0) ? "" : ": nothing is pending");
	else
		printf(", %s\n", encryption_of(endpoint));
	for_each_item(operation, endpoint, "pending")
		show_operation(operation);
	if (get_number(endpoint, "unlisted"))
		printf("    and %" PRIu64 " more\n", get_number(endpoint, "unlisted"));
}

static void show_domain(json_object *domain)
{
	if (!get_item(domain, "endpoints", 0))
		printf("  %s: %s\n", get_text(domain, "nic"),
		       *get_text(domain, "error") ? get_text(domain, "error") : "no endpoint");
	for_each_item(endpoint, domain, "endpoints")
		show_endpoint(domain, endpoint);
	if (get_number(domain, "unread_events"))
		printf("  %s has %" PRIu64 " events that the process has yet to poll for\n",
		       get_text(domain, "nic"), get_number(domain, "unread_events"));
}

static void show(json_object *result)
{
	for_each_item(device, result, "devices")
		printf("%s  PCI %s  %s  %s  %s\n", get_text(device, "nic"),
		       get_text(device, "slot"), get_text(device, "state"),
		       get_text(device, "address"), encryption_of(device));
	if (!get_item(result, "processes", 0))
		puts("No process of yours has Braid open.");
	for_each_item(process, result, "processes") {
		show_process(process);
		for_each_item(domain, process, "domains")
			show_domain(domain);
	}
}

static int run(const struct args *args, enum inspection_request what)
{
	json_object *result = json_object_new_object();

	if (what == INSPECT_NICS)
		add_devices(result, false);
	if (add_processes(result, args->pid, what)) {
		print_result(args, result, show);
		return EXIT_SUCCESS;
	}
	json_object_put(result);
	return EXIT_FAILURE;
}

int run_list(const struct args *args)
{
	return run(args, INSPECT_NICS);
}

int run_pending(const struct args *args)
{
	return run(args, INSPECT_PENDING);
}
