// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * braidctl report writes all that a bug report needs to one file. It collects only what is listed
 * here, so that the file holds no secrets.
 */
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <rdma/fabric.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "nic/link/interfaces.h"
#include "tools/braidctl/braidctl.h"

#define DEFAULT_FILE "braid-report.json"
#define MAX_LOG_LINES 200

/* Launchers pass keys in their own variables, so these patterns must stay narrow. */
static const char *const variables[] = {
	"FI_BRAID_*",	   "FI_PROVIDER",	  "FI_PROVIDER_PATH", "FI_LOG_LEVEL",
	"LD_PRELOAD",	   "OMPI_MCA_[pmb][mt]l", "OMPI_MCA_osc",     "NCCL_NET",
	"NCCL_NET_PLUGIN", "OFI_NCCL_PROTOCOL",
};

static json_object *put_object(json_object *object, const char *name)
{
	json_object *member = json_object_new_object();

	json_object_object_add(object, name, member);
	return member;
}

static void add_environment(json_object *environment)
{
	for (char **each = environ; *each; each++) {
		size_t length = strcspn(*each, "=");
		char *name = strndup(*each, length);

		for (size_t i = 0; name && (*each)[length] && i < ARRAY_SIZE(variables); i++) {
			if (!fnmatch(variables[i], name, 0))
				put_text(environment, name,
					 strstr(name, "KEY") ? "(left out)" : *each + length + 1);
		}
		free(name);
	}
}

static void add_system(json_object *system)
{
	struct rlimit locked = {}, files = {};
	struct utsname names = {};
	char libfabric[32];

	uname(&names);
	getrlimit(RLIMIT_MEMLOCK, &locked);
	getrlimit(RLIMIT_NOFILE, &files);
	snprintf(libfabric, sizeof(libfabric), "%u.%u", FI_MAJOR(fi_version()),
		 FI_MINOR(fi_version()));
	put_text(system, "braid", BRAID_VERSION);
	put_text(system, "module", read_line("/sys/module/braid/version"));
	put_text(system, "libfabric", libfabric);
	put_text(system, "kernel", names.release);
	put_text(system, "machine", names.machine);
	put_text(system, "distribution", read_line("/etc/os-release"));
	put_number(system, "processors", sysconf(_SC_NPROCESSORS_ONLN));
	put_number(system, "locked_memory_limit", locked.rlim_cur);
	put_number(system, "descriptor_limit", files.rlim_cur);
	put_text(system, "rmem_max", read_line("/proc/sys/net/core/rmem_max"));
	put_text(system, "wmem_max", read_line("/proc/sys/net/core/wmem_max"));
}

static void add_interfaces(json_object *list)
{
	struct braid_interface *interfaces = NULL;
	struct braid_error error;
	int count = braid_list_interfaces(&interfaces, &error);

	for (int i = 0; i < count; i++) {
		const struct braid_sockaddr address = { .ip = interfaces[i].address.ip };
		json_object *interface = append_object(list);
		char text[BRAID_SOCKADDR_TEXT];

		put_text(interface, "name", interfaces[i].name);
		put_text(interface, "address", braid_format_sockaddr(&address, text));
		put_number(interface, "mtu", interfaces[i].mtu);
		put_text(interface, "state", interfaces[i].running ? "up" : "down");
	}
	free(interfaces);
}

/* Adds the driver's latest messages, if this user may read the kernel log. */
static void add_kernel_log(json_object *lines)
{
	int log = open("/dev/kmsg", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	char record[8 * KIB];
	ssize_t length;

	if (log < 0)
		return;
	while ((length = read(log, record, sizeof(record) - 1)) > 0 || (length && errno == EPIPE)) {
		record[length > 0 ? length : 0] = '\0';
		record[strcspn(record, "\n")] = '\0';
		if (!strstr(record, ";braid"))
			continue;
		json_object_array_add(lines, json_object_new_string(strchr(record, ';') + 1));
		if (json_object_array_length(lines) > MAX_LOG_LINES)
			json_object_array_del_idx(lines, 0, 1);
	}
	close(log);
}

static void show(json_object *result)
{
	printf("Wrote %s. It names this machine's addresses and your programs, and holds no keys.\n",
	       get_text(result, "file"));
}

int run_report(const struct args *args)
{
	const char *path = args->operand ?: DEFAULT_FILE;
	FILE *file = strcmp(path, "-") ? fopen(path, "wxe") : stdout;
	json_object *report, *result;
	bool written;

	if (!file) {
		fprintf(stderr, "braidctl: cannot make %s: %s (name another file)\n", path,
			strerror(errno));
		return EXIT_FAILURE;
	}
	report = json_object_new_object();
	add_system(put_object(report, "system"));
	add_environment(put_object(report, "environment"));
	add_interfaces(put_list(report, "interfaces"));
	add_devices(report, true);
	add_processes(report, args->pid, INSPECT_PENDING);
	add_kernel_log(put_list(report, "kernel_log"));
	add_findings(report);
	fprintf(file, "%s\n",
		json_object_to_json_string_ext(report, JSON_C_TO_STRING_PRETTY |
							       JSON_C_TO_STRING_SPACED |
							       JSON_C_TO_STRING_NOSLASHESCAPE));
	json_object_put(report);
	if (file == stdout)
		return EXIT_SUCCESS;
	written = !ferror(file);
	if (fclose(file) || !written) {
		fprintf(stderr, "braidctl: cannot write %s: %s\n", path, strerror(errno));
		return EXIT_FAILURE;
	}
	result = json_object_new_object();
	put_text(result, "file", path);
	print_result(args, result, show);
	return EXIT_SUCCESS;
}
