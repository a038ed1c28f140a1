// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Describes the PCI NICs. libpci finds them, RDMA netlink gives their counters, and the driver's
 * debugfs file gives their peers.
 */
#include <arpa/inet.h>
#include <glob.h>
#include <limits.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>
#include <pci/pci.h>
#include <rdma/rdma_netlink.h>
#include <unistd.h>

#include "libbraid/device/describe.h"
#include "tools/braidctl/braidctl.h"
#include "uapi/braid_gid.h"
#include "uapi/braid_regs.h"

#define SYSFS "/sys/bus/pci/devices/%s"

struct nldev_query {
	const char *name;
	uint32_t index;
	bool found;
	json_object *counters;
};

static int parse_counters(struct nl_msg *message, void *argument)
{
	struct nlattr *table = nlmsg_find_attr(nlmsg_hdr(message), 0,
					       RDMA_NLDEV_ATTR_STAT_HWCOUNTERS);
	struct nldev_query *query = argument;
	struct nlattr *entry;
	int left;

	if (!table)
		return NL_OK;
	nla_for_each_nested(entry, table, left)
	{
		struct nlattr *name = nla_find(nla_data(entry), nla_len(entry),
					       RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_NAME);
		struct nlattr *value = nla_find(nla_data(entry), nla_len(entry),
						RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_VALUE);

		if (name && value)
			put_number(query->counters, nla_get_string(name), nla_get_u64(value));
	}
	return NL_OK;
}

static int parse_device(struct nl_msg *message, void *argument)
{
	struct nlattr *name = nlmsg_find_attr(nlmsg_hdr(message), 0, RDMA_NLDEV_ATTR_DEV_NAME);
	struct nlattr *index = nlmsg_find_attr(nlmsg_hdr(message), 0, RDMA_NLDEV_ATTR_DEV_INDEX);
	struct nldev_query *query = argument;

	if (name && index && !nla_strcmp(name, query->name)) {
		query->index = nla_get_u32(index);
		query->found = true;
	}
	return NL_OK;
}

/*
 * Sends an nldev command, and passes the replies to the callback. Until the device's index is known
 * the command dumps all devices, and afterwards it addresses that device's only port.
 */
static bool nldev_request(struct nl_sock *socket, int command, nl_recvmsg_msg_cb_t callback,
			  struct nldev_query *query)
{
	struct nl_msg *message = nlmsg_alloc_simple(RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command),
						    query->found ? 0 : NLM_F_DUMP);
	bool sent = message &&
		    (!query->found ||
		     (!nla_put_u32(message, RDMA_NLDEV_ATTR_DEV_INDEX, query->index) &&
		      !nla_put_u32(message, RDMA_NLDEV_ATTR_PORT_INDEX, 1))) &&
		    nl_send_auto(socket, message) >= 0;

	nlmsg_free(message);
	nl_socket_modify_cb(socket, NL_CB_VALID, NL_CB_CUSTOM, callback, query);
	return sent && nl_recvmsgs_default(socket) >= 0;
}

static void add_counters(json_object *device, const char *name)
{
	struct nldev_query query = { .name = name, .counters = json_object_new_object() };
	struct nl_sock *socket = nl_socket_alloc();

	if (socket)
		nl_socket_disable_auto_ack(socket);
	if (socket && !nl_connect(socket, NETLINK_RDMA) &&
	    nldev_request(socket, RDMA_NLDEV_CMD_GET, parse_device, &query) && query.found &&
	    nldev_request(socket, RDMA_NLDEV_CMD_STAT_GET, parse_counters, &query))
		json_object_object_add(device, "counters", json_object_get(query.counters));
	else
		put_text(device, "error", "its counters cannot be read (see braidctl doctor)");
	json_object_put(query.counters);
	nl_socket_free(socket);
}

/* Parses a line of debugfs: an IP address, and then the fields of struct braid_peer in order. */
static bool parse_peer(char *line, struct braid_peer *peer)
{
	uint64_t numbers[9];
	char *rest = line;

	strsep(&rest, " ");
	for (size_t i = 0; rest && i < ARRAY_SIZE(numbers); i++)
		numbers[i] = strtoull(rest, &rest, 10);
	if (!rest)
		return false;
	*peer = (struct braid_peer){
		.port = htole16(numbers[0]),
		.paths = numbers[1],
		.paths_working = numbers[2],
		.paths_failing = numbers[3],
		.round_trip_ns = htole64(numbers[4]),
		.bytes_in_flight = htole64(numbers[5]),
		.bytes_sent = htole64(numbers[6]),
		.packets_sent = htole64(numbers[7]),
		.packets_resent = htole64(numbers[8]),
	};
	return inet_pton(AF_INET6, line, peer->ip) == 1;
}

static void write_peers(void *file, struct json *json)
{
	struct braid_peer peer;
	char line[256];

	json_open(json, "peers", '[');
	while (fgets(line, sizeof(line), file) && parse_peer(line, &peer))
		device_describe_peer(&peer, json);
	json_close(json, ']');
}

void add_pci_peers(json_object *object, const char *slot)
{
	json_object *found;
	char path[PATH_MAX];
	FILE *file;

	snprintf(path, sizeof(path), "/sys/kernel/debug/braid-%s/peers", slot);
	file = fopen(path, "re");
	if (!file)
		return;
	found = object_from_writer(write_peers, file);
	json_object_object_add(object, "peers",
			       json_object_get(json_object_object_get(found, "peers")));
	json_object_put(found);
	fclose(file);
}

static void describe_bound(json_object *device, const char *slot, const char *name,
			   bool with_counters)
{
	struct braid_sockaddr address = {};
	uint8_t gid[sizeof(address.ip)];
	char text[BRAID_SOCKADDR_TEXT];
	const char *state = read_line(SYSFS "/infiniband/%s/ports/1/state", slot, name);

	put_text(device, "state", strstr(state, "ACTIVE") ? "up" : "dead");
	put_text(device, "rdma_name", name);
	put_bool(device, "encrypted",
		 *read_line(SYSFS "/infiniband/%s/encrypted", slot, name) == '1');
	if (inet_pton(AF_INET6, read_line(SYSFS "/infiniband/%s/ports/1/gids/0", slot, name),
		      gid) == 1) {
		braid_gid_to_ip(gid, address.ip.bytes);
		put_text(device, "address", braid_format_sockaddr(&address, text));
	}
	if (with_counters) {
		add_counters(device, name);
		add_pci_peers(device, slot);
	}
}

static void describe(json_object *device, const struct pci_dev *function, size_t position,
		     bool with_counters)
{
	char slot[32], name[32], pattern[PATH_MAX];
	glob_t found = {};

	snprintf(name, sizeof(name), "braid%zu", position);
	snprintf(slot, sizeof(slot), "%04x:%02x:%02x.%x", function->domain, function->bus,
		 function->dev, function->func);
	put_text(device, "nic", name);
	put_text(device, "slot", slot);
	snprintf(pattern, sizeof(pattern), SYSFS "/infiniband/*", slot);
	if (glob(pattern, 0, NULL, &found))
		put_text(device, "state", "no driver");
	else
		describe_bound(device, slot, strrchr(found.gl_pathv[0], '/') + 1, with_counters);
	globfree(&found);
}

static uint64_t bdf_of(const struct pci_dev *function)
{
	return (uint64_t)function->domain << 16 | function->bus << 8 | function->dev << 3 |
	       function->func;
}

/* Returns the NIC that follows last in PCI address order, as the provider numbers them. */
static struct pci_dev *next_nic(struct pci_access *bus, const struct pci_dev *last)
{
	struct pci_dev *next = NULL;

	for (struct pci_dev *each = bus->devices; each; each = each->next) {
		pci_fill_info(each, PCI_FILL_IDENT);
		if (each->vendor_id == BRAID_PCI_VENDOR && each->device_id == BRAID_PCI_DEVICE &&
		    (!last || bdf_of(each) > bdf_of(last)) &&
		    (!next || bdf_of(each) < bdf_of(next)))
			next = each;
	}
	return next;
}

void add_devices(json_object *object, bool with_counters)
{
	json_object *devices = put_list(object, "devices");
	struct pci_access *bus;
	size_t count = 0;

	/* libpci would exit on a machine that has no PCI bus. */
	if (access("/sys/bus/pci/devices", R_OK))
		return;
	bus = pci_alloc();
	bus->method = PCI_ACCESS_SYS_BUS_PCI;
	pci_init(bus);
	pci_scan_bus(bus);
	for (struct pci_dev *nic = NULL; (nic = next_nic(bus, nic));)
		describe(append_object(devices), nic, count++, with_counters);
	pci_cleanup(bus);
}
