// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* doctor: what would stop Braid from working here, or slow it down, each with its cure. */
#include <ctype.h>
#include <dlfcn.h>
#include <limits.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "provider/device/select.h"
#include "tools/braidctl/braidctl.h"

#define API_VERSION FI_VERSION(1, 9)
#define LIBRARY "libbraid-fi.so"

/* Below the first of each, ordinary programs fail or crawl. Below the second, large ones do. */
#define LEAST_LOCKED MIB
#define GOOD_LOCKED (64 * MIB)
#define LEAST_SOCKET (128 * KIB)
#define GOOD_SOCKET (4 * MIB)

struct doctor {
	json_object *findings;
	int problems;
};

/* As all of Braid's messages do, the text ends with its cure in parentheses. */
static __attribute__((format(printf, 3, 4))) void find(struct doctor *doctor, bool is_problem,
						       const char *format, ...)
{
	char text[2 * PATH_MAX], *cure;
	json_object *finding;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	cure = strrchr(text, '(');
	if (cure && cure > text && text[strlen(text) - 1] == ')') {
		text[strlen(text) - 1] = '\0';
		cure++ [-1] = '\0';
	} else {
		cure = "correct or unset that setting: see the manual page fi_braid";
	}
	for (size_t i = 0; i < json_object_array_length(doctor->findings); i++) {
		if (!strcmp(get_text(json_object_array_get_idx(doctor->findings, i), "finding"),
			    text))
			return;
	}
	finding = append_object(doctor->findings);
	put_text(finding, "severity", is_problem ? "problem" : "advice");
	put_text(finding, "finding", text);
	put_text(finding, "cure", cure);
	doctor->problems += is_problem;
}

static void check_locked_memory(struct doctor *doctor)
{
	struct rlimit limit;

	if (!getrlimit(RLIMIT_MEMLOCK, &limit) && limit.rlim_cur < GOOD_LOCKED)
		find(doctor, limit.rlim_cur < LEAST_LOCKED,
		     "the locked-memory limit is %llu KiB, and MPI windows and other regions must fit it "
		     "(run ulimit -l unlimited, after allowing that in /etc/security/limits.conf)",
		     (unsigned long long)limit.rlim_cur / KIB);
}

static void check_socket_buffers(struct doctor *doctor)
{
	static const char *const names[] = { "rmem_max", "wmem_max" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		unsigned long long size = strtoull(read_line("/proc/sys/net/core/%s", names[i]),
						   NULL, 10);

		if (size && size < GOOD_SOCKET)
			find(doctor, size < LEAST_SOCKET,
			     "net.core.%s is %llu KiB, which holds the soft NIC back on fast or long "
			     "links (run sysctl -w net.core.%s=%llu)",
			     names[i], size / KIB, names[i], GOOD_SOCKET);
	}
}

static void check_nics(struct doctor *doctor)
{
	const char *setting = getenv("FI_BRAID_DEVICE") ?: "";
	const char *version = read_line("/sys/module/braid/version");
	struct braid_device_info infos[BRAID_MAX_DEVICES];
	json_object *found = json_object_new_object();
	struct braid_error error;
	int usable;

	if (*version && strcmp(version, BRAID_VERSION) != 0)
		find(doctor, true,
		     "braid.ko is version %s, and braidctl " BRAID_VERSION
		     " (install one release, and then load the module again)",
		     version);
	usable = braid_uverbs_list(infos, ARRAY_SIZE(infos), &error);
	if (usable < 0)
		find(doctor, true, "%s", error.text);
	add_devices(found, false);
	for_each_item(device, found, "devices") {
		if (usable > 0 && strcmp(get_text(device, "state"), "up") != 0)
			find(doctor, true,
			     "the NIC at %s is not up: %s (see dmesg, then write 1 to /sys/bus/pci/devices/%s/reset)",
			     get_text(device, "slot"), get_text(device, "state"),
			     get_text(device, "slot"));
	}
	json_object_put(found);
	if (usable && !strcasestr(setting, "soft"))
		check_locked_memory(doctor);
	else
		check_socket_buffers(doctor);
}

static void explain_absence(struct doctor *doctor)
{
	char *folders = strdup(getenv("FI_PROVIDER_PATH") ?: ""), *rest = folders, *folder;
	char path[PATH_MAX + 32] = "", *slash;

	while ((folder = strsep(&rest, ":"))) {
		snprintf(path, sizeof(path), "%s/" LIBRARY, folder + strspn(folder, "@+"));
		if (access(path, F_OK))
			continue;
		find(doctor, true,
		     "libfabric cannot load the provider: %s "
		     "(build Braid again on this machine, with libfabric 1.17 or later)",
		     dlopen(path, RTLD_NOW) ? "it did not start" : dlerror());
		free(folders);
		return;
	}
	free(folders);
	slash = realpath("/proc/self/exe", path) ? strstr(path, "/bin/braidctl") : NULL;
	if (slash)
		*slash = '\0';
	find(doctor, true,
	     "libfabric does not find the provider "
	     "(set FI_PROVIDER_PATH to the folder of " LIBRARY ", such as %s/lib/libfabric)",
	     slash ? path : "PREFIX");
}

static bool is_loaded(struct doctor *doctor)
{
	struct fi_info *all = NULL;
	bool loaded = false;

	fi_getinfo(API_VERSION, NULL, NULL, FI_PROV_ATTR_ONLY, NULL, &all);
	for (const struct fi_info *each = all; each; each = each->next) {
		uint32_t version = each->fabric_attr->prov_version;

		if (strcmp(each->fabric_attr->prov_name, "braid") != 0)
			continue;
		loaded = true;
		if (version != FI_VERSION(BRAID_MAJOR, BRAID_MINOR))
			find(doctor, true,
			     "the provider is version %u.%u, and braidctl " BRAID_VERSION
			     " (install one release, and check FI_PROVIDER_PATH)",
			     FI_MAJOR(version), FI_MINOR(version));
	}
	fi_freeinfo(all);
	return loaded;
}

static int open_an_endpoint(void)
{
	struct fi_info *info = NULL;
	struct fid_fabric *fabric = NULL;
	struct fid_domain *domain = NULL;
	struct fid_ep *ep = NULL;
	int err = fi_getinfo(API_VERSION, NULL, NULL, 0, NULL, &info);

	err = err ?: fi_fabric(info->fabric_attr, &fabric, NULL);
	err = err ?: fi_domain(fabric, info, &domain, NULL);
	err = err ?: fi_endpoint(domain, info, &ep, NULL);
	if (ep)
		fi_close(&ep->fid);
	if (domain)
		fi_close(&domain->fid);
	if (fabric)
		fi_close(&fabric->fid);
	fi_freeinfo(info);
	return err;
}

/* The provider knows best what is wrong with its settings, so what it warns of is taken over. */
static void try_provider(struct doctor *doctor)
{
	FILE *said = tmpfile();
	int saved = dup(STDERR_FILENO), before = doctor->problems, err;
	char line[1024];

	if (said)
		dup2(fileno(said), STDERR_FILENO);
	err = open_an_endpoint();
	dup2(saved, STDERR_FILENO);
	close(saved);
	if (said && !fseek(said, 0, SEEK_SET)) {
		while (fgets(line, sizeof(line), said)) {
			line[strcspn(line, "\n")] = '\0';
			if (!strncmp(line, "braid: ", strlen("braid: ")) &&
			    strchr(line + strlen("braid: "), ' '))
				find(doctor, true, "%s", line + strlen("braid: "));
		}
	}
	if (said)
		fclose(said);
	if (err && !before && !doctor->problems)
		find(doctor, true,
		     "the provider cannot open an endpoint: %s "
		     "(FI_LOG_LEVEL=info fi_info -p braid says more)",
		     fi_strerror(-err));
}

static void check_provider(struct doctor *doctor)
{
	char *chosen = strdup(getenv("FI_PROVIDER") ?: "");

	if (chosen && *chosen && !strcasestr(chosen, "braid") != (*chosen == '^'))
		find(doctor, true, "FI_PROVIDER=%s leaves Braid out (set it to braid)", chosen);
	setenv("FI_PROVIDER", "braid", true);
	if (is_loaded(doctor))
		try_provider(doctor);
	else
		explain_absence(doctor);
	free(chosen);
}

/* Whether a list of Open MPI's components, which may begin with ^, leaves this one out. */
static bool leaves_out(const char *list, const char *component)
{
	bool named = false;

	list += strspn(list, " \t\"'");
	if (!*list)
		return false;
	for (const char *at = list; (at = strstr(at, component)); at++)
		named |= (at == list || !isalnum(at[-1])) && !isalnum(at[strlen(component)]);
	return named == (*list == '^');
}

static bool read_parameter(const char *path, const char *name, char *value, size_t size)
{
	FILE *file = fopen(path, "re");
	bool found = false;
	char line[512];

	while (file && fgets(line, sizeof(line), file)) {
		const char *at = line + strspn(line, " \t");

		line[strcspn(line, "#\n")] = '\0';
		if (strncmp(at, name, strlen(name)) != 0)
			continue;
		at += strlen(name) + strspn(at + strlen(name), " \t");
		if (*at == '=')
			found = snprintf(value, size, "%s", at + 1 + strspn(at + 1, " \t")) >= 0;
	}
	if (file)
		fclose(file);
	return found;
}

/* Distributions switch these off for everybody, and the documented launch lines undo that. */
static void check_open_mpi(struct doctor *doctor, const char *name, const char *component)
{
	char variable[32], own[PATH_MAX], value[512];
	const char *system = "/etc/openmpi/openmpi-mca-params.conf", *source, *set;

	snprintf(variable, sizeof(variable), "OMPI_MCA_%s", name);
	snprintf(own, sizeof(own), "%s/.openmpi/mca-params.conf", getenv("HOME") ?: "");
	set = getenv(variable);
	source = set						    ? variable :
		 read_parameter(own, name, value, sizeof(value))    ? own :
		 read_parameter(system, name, value, sizeof(value)) ? system :
								      NULL;
	if (source && leaves_out(set ?: value, component))
		find(doctor, source != system,
		     "%s switches off Open MPI's %s %s, which Braid needs, with \"%s\" "
		     "(change it there, or launch as the manual page fi_braid shows)",
		     source, component, name, set ?: value);
}

int add_findings(json_object *object)
{
	struct doctor doctor = { .findings = put_list(object, "findings") };

	check_nics(&doctor);
	check_provider(&doctor);
	check_open_mpi(&doctor, "mtl", "ofi");
	check_open_mpi(&doctor, "btl", "ofi");
	json_object_object_add(object, "healthy", json_object_new_boolean(!doctor.problems));
	return doctor.problems;
}

static void show(json_object *result)
{
	for_each_item(finding, result, "findings")
		printf("%s: %s\n  cure: %s\n", get_text(finding, "severity"),
		       get_text(finding, "finding"), get_text(finding, "cure"));
	if (json_object_get_boolean(json_object_object_get(result, "healthy")))
		puts("Braid is ready.");
}

int run_doctor(const struct request *request)
{
	json_object *result = json_object_new_object();
	int problems = add_findings(result);

	present(request, result, show);
	return problems ? EXIT_FAILURE : EXIT_SUCCESS;
}
