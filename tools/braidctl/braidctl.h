/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* What braidctl's files share. Each command makes one JSON object, and can show it as text. */
#ifndef BRAIDCTL_H
#define BRAIDCTL_H

#include <json-c/json.h>

#include "lib/json.h"
#include "provider/fabric/inspection.h"

struct request {
	bool json;
	pid_t pid; /* or zero, for all */
	const char *operand; /* or NULL */
	uint64_t interval; /* stats: zero to print once */
	uint64_t count; /* stats: zero for no end */
	bool listens; /* ping */
};

/* Each returns the exit status. */
int run_list(const struct request *request);
int run_stats(const struct request *request);
int run_pending(const struct request *request);
int run_ping(const struct request *request);
int run_doctor(const struct request *request);
int run_report(const struct request *request);

/* values.c. The getters give a value that stands for nothing, if there is none of that kind. */
const char *get_text(json_object *object, const char *name);
uint64_t get_number(json_object *object, const char *name);
json_object *get_item(json_object *object, const char *name, size_t index);
void put_text(json_object *object, const char *name, const char *text);
void put_number(json_object *object, const char *name, uint64_t number);
json_object *put_list(json_object *object, const char *name);
json_object *append_object(json_object *list);
/* Makes an object of the members that write() gives. */
json_object *object_written_by(void (*write)(void *subject, struct json *json), void *subject);
/* Prints it as the request asks, and frees it. */
void present(const struct request *request, json_object *result, void (*show)(json_object *));
/* The first line of a file, or "". It lasts until the next call. */
const char *read_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Declares item, and visits the objects in a list that is a member of object. */
#define for_each_item(item, object, name)                                       \
	for (size_t item##_at = 0; item##_at != SIZE_MAX; item##_at = SIZE_MAX) \
		for (json_object * item; (item = get_item(object, name, item##_at)); item##_at++)

/* These three add a list to the object: "devices", "processes" and "findings". */
void add_devices(json_object *object, bool with_counters);
/* Returns false, and says so, if there is no such pid. Zero stands for all. */
bool add_processes(json_object *object, pid_t pid, enum inspection_request what);
/* Returns how many are problems, rather than advice. */
int add_findings(json_object *object);

/* "peers" of the PCI NIC in this slot, unless they cannot be read. */
void add_pci_peers(json_object *object, const char *slot);
void show_process(json_object *process);

#endif
