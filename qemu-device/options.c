// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "qemu-device/options.h"

#include <errno.h>

#include "util/command.h"
#include "util/parse.h"

static const char help[] =
	"Usage: braid-nic --socket PATH [OPTION]...\n"
	"Serve a Braid RDMA NIC to a QEMU guest, as a PCI device over vfio-user.\n"
	"\n"
	"  --socket PATH       the Unix socket for QEMU's vfio-user-pci device\n"
	"  --listen IP[:PORT]  the NIC's UDP address (default: 127.0.0.1, any free port)\n"
	"  --ports FIRST-LAST  take that free port, and source ports, from this range\n"
	"  --mtu BYTES         send no larger IP packet (default: the route's MTU)\n"
	"  --paths COUNT       use at most this many paths to one peer (default: 64)\n"
	"  --allow SUBNET      exchange packets only with this subnet; may be repeated\n"
	"                      (default: Braid's own NICs and switches on loopback)\n"
	"  --key-file FILE     encrypt with this file's keys, or not at all with none\n"
	"                      (default: the file of braidctl keygen, if there is one)\n"
	"  --faults SPEC       inject faults into the packets sent, for example\n"
	"                      drop=1%,dup=0.5%,corrupt=0.1%,reorder=5%,delay=200us,seed=7\n"
	"  --pcap FILE         add the packets sent and received to this file\n"
	"  --commands          take faults from standard input, one a line: link-down,\n"
	"                      link-up, unplug, plug, counters, SPEC or none\n"
	"  --no-seccomp        do not filter system calls\n"
	"  --help              show this and exit\n"
	"  --version           show the version and exit\n"
	"\n"
	"The guest's memory must be shared: see braid-nic(1).\n";

static const struct option long_options[] = {
	{ "socket", required_argument, NULL, 's' },   { "listen", required_argument, NULL, 'l' },
	{ "ports", required_argument, NULL, 'p' },    { "mtu", required_argument, NULL, 'm' },
	{ "paths", required_argument, NULL, 'M' },    { "allow", required_argument, NULL, 'a' },
	{ "faults", required_argument, NULL, 'f' },   { "commands", no_argument, NULL, 'c' },
	{ "pcap", required_argument, NULL, 'w' },     { "no-seccomp", no_argument, NULL, 'n' },
	{ "help", no_argument, NULL, 'h' },	      { "version", no_argument, NULL, 'V' },
	{ "key-file", required_argument, NULL, 'k' }, { 0 },
};

static int take_option(void *context, int option, const char *value, struct braid_error *error)
{
	struct options *options = context;

	switch (option) {
	case 's':
		options->socket = value;
		return 0;
	case 'l':
		return braid_parse_sockaddr(value, &options->link.local, error);
	case 'p':
		return braid_parse_ports(value, &options->link.ports, error);
	case 'a':
		return braid_parse_subnets(value, &options->subnets, error);
	case 'm':
		return braid_parse_mtu(value, &options->link.mtu, error);
	case 'M':
		return braid_parse_paths(value, &options->link.paths, error);
	case 'k':
		options->key_file = value;
		return 0;
	case 'f':
		options->link.faults = value;
		return braid_faults_parse(value, &options->faults, error);
	case 'w':
		return braid_parse_file(value, &options->link.capture, error);
	case 'c':
		options->commands = true;
		options->link.faults = options->link.faults ?: "";
		return 0;
	case 'n':
		options->no_seccomp = true;
		return 0;
	default:
		return braid_reject_argument(value, error);
	}
}

static const struct braid_program program = {
	.help = help,
	.version = "braid-nic " BRAID_VERSION "\n",
	.options = long_options,
	.take = take_option,
};

static int allow_loopback(struct options *options, struct braid_error *error)
{
	const struct braid_sockaddr *local = &options->link.local;
	char text[BRAID_SOCKADDR_TEXT];

	if (braid_is_loopback(&local->ip) || !braid_is_unicast(&local->ip))
		return braid_parse_subnets(braid_is_ipv4(&local->ip) ? "127.0.0.0/8" : "::1",
					   &options->subnets, error);
	return braid_fail(
		error, -EINVAL,
		"--listen %s is not on loopback, which is all that is allowed by default (name the peers' subnet with --allow)",
		braid_format_sockaddr(local, text));
}

/*
 * Allowing the peers' subnet must not expose this host's other UDP services to the guest. Only a
 * single address or a loopback subnet is taken as permission to reach them.
 */
static void exempt_named_addresses(struct options *options)
{
	for (size_t i = 0; i < options->subnets.count; i++) {
		const struct braid_subnet *subnet = &options->subnets.items[i];

		if (subnet->prefix == 8 * sizeof(subnet->ip) ||
		    (braid_is_loopback(&subnet->ip) && subnet->prefix >= 8 * (BRAID_IPV4_AT + 1)))
			options->exempt.items[options->exempt.count++] = *subnet;
	}
}

int parse_options(int argc, char **argv, struct options *options, struct braid_error *error)
{
	int err;

	*options = (struct options){ .link.allowed = &options->subnets,
				     .link.guard_exempt = &options->exempt };
	err = braid_parse_sockaddr("127.0.0.1", &options->link.local, error);
	err = err   ?:
		      braid_parse_command_line(&program, argc, argv, options, &options->help_text,
					       error);
	if (err || options->help_text)
		return err;
	if (!options->socket || !*options->socket)
		return braid_fail(error, -EINVAL, "--socket PATH is required (see --help)");
	if (!options->subnets.count)
		return allow_loopback(options, error);
	exempt_named_addresses(options);
	return braid_check_family(&options->subnets, &options->link.local, error);
}
