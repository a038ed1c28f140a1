/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Declarations shared by braidctl's files. Each command builds one json-c object, partly from the
 * JSON that processes send it, and then prints that object as JSON or as text.
 */
#ifndef BRAIDCTL_H
#define BRAIDCTL_H

#include <json-c/json.h>

#include "util/json.h"
#include "libbraid/runtime/inspection.h"

/* The parsed command line. */
struct args {
	bool json;
	pid_t pid; /* zero for all processes */
	const char *operand; /* or NULL */
	uint64_t interval; /* stats: zero to print once */
	uint64_t count; /* stats: how many samples to print, or zero for no limit */
	bool listens; /* ping: --listen */
};

/* The commands. Each returns the exit status. */
int run_list(const struct args *args);
int run_stats(const struct args *args);
int run_pending(const struct args *args);
int run_ping(const struct args *args);
int run_doctor(const struct args *args);
int run_report(const struct args *args);
int run_keygen(const struct args *args);

/* In values.c. The getters return "", 0 or NULL if the member is missing. */
const char *get_text(json_object *object, const char *name);
uint64_t get_number(json_object *object, const char *name);
bool get_bool(json_object *object, const char *name);
json_object *get_item(json_object *object, const char *name, size_t index);
void put_text(json_object *object, const char *name, const char *text);
void put_number(json_object *object, const char *name, uint64_t number);
void put_bool(json_object *object, const char *name, bool value);
json_object *put_list(json_object *object, const char *name);
json_object *append_object(json_object *list);
/* Returns an object with the members that write() emits through util/json.h, or NULL. */
json_object *object_from_writer(void (*write)(void *subject, struct json *json), void *subject);
/* Prints the result as JSON, or as text by calling show(), and frees it. */
void print_result(const struct args *args, json_object *result, void (*show)(json_object *));
/* Returns the first line of the file at that path, or "", in a static buffer. */
const char *read_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Iterates over the objects in the array object[name]. Declares item, and its index item_at. */
#define for_each_item(item, object, name)                                       \
	for (size_t item##_at = 0; item##_at != SIZE_MAX; item##_at = SIZE_MAX) \
		for (json_object * item; (item = get_item(object, name, item##_at)); item##_at++)

/* These three add the arrays "devices", "processes" and "findings" to the object. */
void add_devices(json_object *object, bool with_counters);
/* A pid of zero selects all. Prints an error and returns false if the pid is not found. */
bool add_processes(json_object *object, pid_t pid, enum inspection_request what);
/* Returns how many of the findings are problems rather than advice. */
int add_findings(json_object *object);

/* Adds the array "peers" for the PCI NIC in this slot, if its debugfs file can be read. */
void add_pci_peers(json_object *object, const char *slot);
void show_process(json_object *process);

#endif
