// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* braidctl doctor finds what would stop Braid or slow it down here, and says how to fix each. */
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

#include "util/installation.h"
#include "nic/host/keyring.h"
#include "libbraid/device/select.h"
#include "tools/braidctl/doctor.h"

#define API_VERSION FI_VERSION(1, 9)

/* A limit below MIN_* is a problem for any program. Below RECOMMENDED_*, only large ones suffer. */
#define MIN_MEMLOCK MIB
#define RECOMMENDED_MEMLOCK (64 * MIB)
#define MIN_SOCKET_BUFFER (128 * KIB)
#define RECOMMENDED_SOCKET_BUFFER (4 * MIB)

void add_finding(struct doctor *doctor, bool is_problem, const char *format, ...)
{
	char text[2 * PATH_MAX], *hint;
	json_object *finding;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	hint = strrchr(text, '(');
	if (hint && hint > text && text[strlen(text) - 1] == ')') {
		text[strlen(text) - 1] = '\0';
		hint++ [-1] = '\0';
	} else {
		hint = "correct or unset that setting: see the manual page fi_braid";
	}
	for (size_t i = 0; i < json_object_array_length(doctor->findings); i++) {
		if (!strcmp(get_text(json_object_array_get_idx(doctor->findings, i), "finding"),
			    text))
			return;
	}
	finding = append_object(doctor->findings);
	put_text(finding, "severity", is_problem ? "problem" : "advice");
	put_text(finding, "finding", text);
	put_text(finding, "cure", hint);
	doctor->problems += is_problem;
}

static void check_locked_memory(struct doctor *doctor)
{
	struct rlimit limit;

	if (!getrlimit(RLIMIT_MEMLOCK, &limit) && limit.rlim_cur < RECOMMENDED_MEMLOCK)
		add_finding(
			doctor, limit.rlim_cur < MIN_MEMLOCK,
			"the locked-memory limit is %llu KiB, and MPI windows and other MRs must fit it "
			"(run ulimit -l unlimited, after allowing that in /etc/security/limits.conf)",
			(unsigned long long)limit.rlim_cur / KIB);
}

static void check_socket_buffers(struct doctor *doctor)
{
	static const char *const names[] = { "rmem_max", "wmem_max" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		unsigned long long size = strtoull(read_line("/proc/sys/net/core/%s", names[i]),
						   NULL, 10);

		if (size && size < RECOMMENDED_SOCKET_BUFFER)
			add_finding(
				doctor, size < MIN_SOCKET_BUFFER,
				"net.core.%s is %llu KiB, which holds the soft NIC back on fast "
				"links (run sysctl -w net.core.%s=%llu)",
				names[i], size / KIB, names[i], RECOMMENDED_SOCKET_BUFFER);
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
		add_finding(doctor, true,
			    "braid.ko is version %s, and braidctl " BRAID_VERSION
			    " (install one release, and then load the module again)",
			    version);
	usable = braid_uverbs_list(infos, ARRAY_SIZE(infos), &error);
	if (usable < 0)
		add_finding(doctor, true, "%s", error.text);
	add_devices(found, false);
	doctor->pci_encrypts = true;
	for_each_item(device, found, "devices") {
		doctor->pci_encrypts &= get_bool(device, "encrypted");
		if (usable > 0 && strcmp(get_text(device, "state"), "up") != 0)
			add_finding(
				doctor, true,
				"the NIC at %s is not up: %s (see dmesg, then write 1 to /sys/bus/pci/devices/%s/reset)",
				get_text(device, "slot"), get_text(device, "state"),
				get_text(device, "slot"));
	}
	json_object_put(found);
	doctor->uses_pci = usable && !strcasestr(setting, "soft");
	if (doctor->uses_pci)
		check_locked_memory(doctor);
	else
		check_socket_buffers(doctor);
}

static void explain_missing_provider(struct doctor *doctor)
{
	char *directories = strdup(getenv("FI_PROVIDER_PATH") ?: ""), *rest = directories,
	     *directory;
	char path[PATH_MAX + 32];

	while ((directory = strsep(&rest, ":"))) {
		snprintf(path, sizeof(path), "%s/" BRAID_PROVIDER_FILE,
			 directory + strspn(directory, "@+"));
		if (access(path, F_OK))
			continue;
		add_finding(doctor, true,
			    "libfabric cannot load the provider: %s "
			    "(build Braid again on this machine, with libfabric 1.17 or later)",
			    dlopen(path, RTLD_NOW) ? "it did not start" : dlerror());
		free(directories);
		return;
	}
	free(directories);
	add_finding(doctor, true,
		    "libfabric does not find the provider "
		    "(launch with braid-run, or set FI_PROVIDER_PATH to %s)",
		    braid_find_library("libfabric/" BRAID_PROVIDER_FILE, path) ?
			    path :
			    "the directory of " BRAID_PROVIDER_FILE);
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
			add_finding(doctor, true,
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

/*
 * Opens an endpoint, and records each warning that the provider prints on standard error as a
 * finding. The provider's own checks of its settings thus need no copy here.
 */
static void try_provider(struct doctor *doctor)
{
	FILE *captured = tmpfile();
	int saved = dup(STDERR_FILENO), before = doctor->problems, err;
	char line[1024];

	if (captured)
		dup2(fileno(captured), STDERR_FILENO);
	err = open_an_endpoint();
	dup2(saved, STDERR_FILENO);
	close(saved);
	if (captured && !fseek(captured, 0, SEEK_SET)) {
		while (fgets(line, sizeof(line), captured)) {
			line[strcspn(line, "\n")] = '\0';
			if (!strncmp(line, "braid: ", strlen("braid: ")) &&
			    strchr(line + strlen("braid: "), ' '))
				add_finding(doctor, true, "%s", line + strlen("braid: "));
		}
	}
	if (captured)
		fclose(captured);
	if (err && !before && !doctor->problems)
		add_finding(doctor, true,
			    "the provider cannot open an endpoint: %s "
			    "(FI_LOG_LEVEL=info fi_info -p braid says more)",
			    fi_strerror(-err));
}

static void check_provider(struct doctor *doctor)
{
	char *chosen = strdup(getenv("FI_PROVIDER") ?: "");

	if (chosen && *chosen && !strcasestr(chosen, "braid") != (*chosen == '^'))
		add_finding(doctor, true, "FI_PROVIDER=%s leaves Braid out (set it to braid)",
			    chosen);
	setenv("FI_PROVIDER", "braid", true);
	if (is_loaded(doctor))
		try_provider(doctor);
	else
		explain_missing_provider(doctor);
	free(chosen);
}

/* Returns whether an Open MPI component list, which a leading ^ negates, excludes the component. */
static bool excludes(const char *list, const char *component)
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

/*
 * Distributions disable Open MPI's OFI components system-wide. braid-run overrides that, so a
 * system-wide setting is only advice, while the user's own is a problem.
 */
static void check_open_mpi(struct doctor *doctor, const char *name, const char *component)
{
	char variable[32], user_file[PATH_MAX], value[512];
	const char *system = "/etc/openmpi/openmpi-mca-params.conf", *source, *set;

	snprintf(variable, sizeof(variable), "OMPI_MCA_%s", name);
	snprintf(user_file, sizeof(user_file), "%s/.openmpi/mca-params.conf", getenv("HOME") ?: "");
	set = getenv(variable);
	source = set						       ? variable :
		 read_parameter(user_file, name, value, sizeof(value)) ? user_file :
		 read_parameter(system, name, value, sizeof(value))    ? system :
									 NULL;
	if (source && excludes(set ?: value, component))
		add_finding(doctor, source != system,
			    "%s switches off Open MPI's %s %s, which Braid needs, with \"%s\" "
			    "(%s)",
			    source, component, name, set ?: value,
			    set ? "unset it, and launch with braid-run" :
				  "launch with braid-run, which overrides it");
}

static void explain_missing_component(struct doctor *doctor, const struct braid_mpi *mpi)
{
	const char *buffered = "; a large MPI_Bsend_init request resends stale data";
	const char *windows = "; MPI_Compare_and_swap can hang, "
			      "and windows fail under MPI_THREAD_MULTIPLE";

	add_finding(
		doctor, false,
		"Braid has no component for Open MPI %s, so braid-run takes the slower ob1 PML, "
		"which can write past a receive that is too short%s%s "
		"(install Braid with MPICC set to the mpicc of an Open MPI 4.1 or 5.0 that was "
		"configured with --with-devel-headers)",
		mpi->version, mpi->release < BRAID_RELEASE(5, 0, 11) ? buffered : "",
		mpi->release < BRAID_RELEASE(4, 1, 6) ? windows : "");
}

/* These findings are advice, because a user of libfabric alone needs no MPI. */
static void check_mpi(struct doctor *doctor)
{
	char directory[PATH_MAX];
	struct braid_mpi mpi;
	const char *cause;

	braid_identify_mpi("mpiexec", &mpi);
	cause = braid_mpi_unsupported(&mpi);
	if (cause)
		add_finding(doctor, false, "%s %s cannot use Braid: %s", braid_mpi_name(&mpi),
			    mpi.version, cause);
	if (cause || mpi.kind != BRAID_OPEN_MPI)
		return;
	if (!braid_find_component(&mpi, directory))
		explain_missing_component(doctor, &mpi);
	else if (mpi.release < BRAID_RELEASE(4, 1, 5))
		add_finding(doctor, false,
			    "under MPI_THREAD_MULTIPLE, Open MPI %s refuses a window across hosts "
			    "that is dynamic, or whose ranks do not divide among its hosts; "
			    "with --mca pml ob1, MPI_Compare_and_swap can hang on one "
			    "(ask for MPI_THREAD_SERIALIZED, or use Open MPI 4.1.5 or later)",
			    mpi.version);
	else if (mpi.release >= BRAID_RELEASE(5, 0, 0))
		add_finding(
			doctor, false,
			"in Open MPI %s the cm PML, which braid-run takes, lacks the ULFM "
			"extension, and is not corrected in a program that never calls MPI_Init "
			"(give mpirun --mca pml ob1 for MPIX_Comm_revoke or MPI_Session_init)",
			mpi.version);
}

/* check_provider() has already reported a key file that cannot be used. */
static void describe_encryption(const struct doctor *doctor, json_object *object)
{
	const struct braid_cipher *cipher = NULL;
	struct braid_error error;
	char path[PATH_MAX];

	if (doctor->uses_pci) {
		put_bool(object, "encrypted", doctor->pci_encrypts);
	} else if (!keyring_get(NULL, &cipher, &error)) {
		put_bool(object, "encrypted", cipher);
		if (cipher && !key_file_find(NULL, path, &error))
			put_text(object, "key_file", path);
	}
}

int add_findings(json_object *object)
{
	struct doctor doctor = { .findings = put_list(object, "findings") };

	check_nics(&doctor);
	check_conntrack(&doctor, object);
	check_provider(&doctor);
	check_mpi(&doctor);
	check_open_mpi(&doctor, "mtl", "ofi");
	check_open_mpi(&doctor, "btl", "ofi");
	describe_encryption(&doctor, object);
	put_bool(object, "healthy", !doctor.problems);
	return doctor.problems;
}

static void show(json_object *result)
{
	for_each_item(finding, result, "findings")
		printf("%s: %s\n  cure: %s\n", get_text(finding, "severity"),
		       get_text(finding, "finding"), get_text(finding, "cure"));
	show_conntrack(result);
	if (get_bool(result, "encrypted"))
		printf("Traffic is encrypted, with the key of %s.\n",
		       *get_text(result, "key_file") ? get_text(result, "key_file") : "braid-nic");
	else if (json_object_object_get(result, "encrypted"))
		puts("Traffic is not encrypted (to encrypt it, run braidctl keygen on the host).");
	if (get_bool(result, "healthy"))
		puts("Braid is ready.");
}

int run_doctor(const struct args *args)
{
	json_object *result = json_object_new_object();
	int problems = add_findings(result);

	print_result(args, result, show);
	return problems ? EXIT_FAILURE : EXIT_SUCCESS;
}
