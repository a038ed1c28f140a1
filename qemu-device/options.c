// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "qemu-device/options.h"

#include <errno.h>

#include "lib/command.h"

static const char help[] =
	"Usage: braid-nic --socket PATH [OPTION]...\n"
	"Serve a Braid RDMA NIC to a QEMU guest, as a PCI device over vfio-user.\n"
	"\n"
	"  --socket PATH       the Unix socket for QEMU's vfio-user-pci device\n"
	"  --listen IP[:PORT]  the NIC's UDP address (default: 127.0.0.1, any free port)\n"
	"  --ports FIRST-LAST  take that free port, and source ports, from this range\n"
	"  --allow SUBNET      exchange packets only with this subnet; may be repeated\n"
	"                      (default: loopback)\n"
	"  --faults SPEC       mistreat the packets sent, for example\n"
	"                      drop=1%,dup=0.5%,corrupt=0.1%,reorder=5%,delay=200us,seed=7\n"
	"  --pcap FILE         add the packets sent and received to this file\n"
	"  --commands          take faults from standard input, one a line: link-down,\n"
	"                      link-up, unplug, plug, SPEC or none\n"
	"  --no-seccomp        do without the filter on system calls\n"
	"  --help              show this and exit\n"
	"  --version           show the version and exit\n"
	"\n"
	"The guest's memory must be shared: see braid-nic(1).\n";

static const struct option long_options[] = {
	{ "socket", required_argument, NULL, 's' },
	{ "listen", required_argument, NULL, 'l' },
	{ "ports", required_argument, NULL, 'p' },
	{ "allow", required_argument, NULL, 'a' },
	{ "faults", required_argument, NULL, 'f' },
	{ "commands", no_argument, NULL, 'c' },
	{ "pcap", required_argument, NULL, 'w' },
	{ "no-seccomp", no_argument, NULL, 'n' },
	{ "help", no_argument, NULL, 'h' },
	{ "version", no_argument, NULL, 'V' },
	{ 0 },
};

static int allow(struct options *options, const char *text, struct braid_error *error)
{
	if (options->link.allowed_count == MAX_SUBNETS)
		return braid_fail(error, -EINVAL,
				  "--allow may be given at most %d times (use wider subnets)",
				  MAX_SUBNETS);
	return braid_parse_subnet(text, &options->subnets[options->link.allowed_count++], error);
}

static int take_option(void *context, int option, const char *value, struct braid_error *error)
{
	struct options *options = context;

	switch (option) {
	case 's':
		options->socket = value;
		return 0;
	case 'l':
		return braid_parse_host(value, &options->link.local, error);
	case 'p':
		return braid_parse_ports(value, &options->link.ports, error);
	case 'a':
		return allow(options, value, error);
	case 'f':
		options->link.faults = value;
		return braid_faults_parse(value, &options->faults, error);
	case 'w':
		options->link.capture = value;
		return 0;
	case 'c':
		options->commands = true;
		options->link.faults = options->link.faults ?: "";
		return 0;
	case 'n':
		options->unconfined = true;
		return 0;
	default:
		return braid_refuse_word(value, error);
	}
}

static const struct braid_program program = {
	.help = help,
	.version = "braid-nic " BRAID_VERSION "\n",
	.options = long_options,
	.take = take_option,
};

/* With no subnet of its own family the NIC could reach nobody, which is never what was meant. */
static int check_subnets(struct options *options, struct braid_error *error)
{
	const struct braid_link_config *link = &options->link;
	bool ipv4 = braid_is_ipv4(&link->local.ip);
	char text[BRAID_HOST_TEXT];

	if (!link->allowed_count) {
		allow(options, ipv4 ? "127.0.0.0/8" : "::1", error);
		if (braid_subnet_holds(link->allowed, &link->local.ip) ||
		    !braid_is_unicast(&link->local.ip))
			return 0;
		return braid_fail(
			error, -EINVAL,
			"--listen %s is not on loopback, which is all that is allowed by default (name the peers' subnet with --allow)",
			braid_format_host(&link->local, text));
	}
	for (size_t i = 0; i < link->allowed_count; i++) {
		if (braid_is_ipv4(&link->allowed[i].ip) == ipv4)
			return 0;
	}
	return braid_fail(
		error, -EINVAL,
		"the NIC listens on %s, so it needs an IPv%d subnet (change --listen or --allow)",
		braid_format_host(&link->local, text), ipv4 ? 4 : 6);
}

int parse_options(int argc, char **argv, struct options *options, struct braid_error *error)
{
	int err;

	*options = (struct options){ .link.allowed = options->subnets };
	err = braid_parse_host("127.0.0.1", &options->link.local, error);
	err = err ?: braid_read_command(&program, argc, argv, options, &options->answer, error);
	if (err || options->answer)
		return err;
	if (!options->socket || !*options->socket)
		return braid_fail(error, -EINVAL, "--socket PATH is required (see --help)");
	return check_subnets(options, error);
}
