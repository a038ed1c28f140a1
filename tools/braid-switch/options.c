// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braid-switch/options.h"

#include <errno.h>

#include "util/command.h"
#include "util/parse.h"
#include "util/workers.h"
#include "nic/link/faults.h"
#include "nic/link/link.h"

static const char help[] =
	"Usage: braid-switch --listen HOST:PORT [OPTION]...\n"
	"Serve in-network collectives to the programs whose FI_BRAID_SWITCH names it.\n"
	"\n"
	"  --listen HOST:PORT  its UDP address; port 0 takes a free one\n"
	"  --parent HOST:PORT  the switch above it in a tree (default: it is the root)\n"
	"  --timeout TIME      silence after which a neighbour is dead (default: 10m)\n"
	"  --ports FIRST-LAST  take source ports from this range\n"
	"  --allow SUBNET      exchange packets only with this subnet; may be repeated\n"
	"                      (default: anybody)\n"
	"  --mtu BYTES         send no larger IP packet (default: the route's MTU)\n"
	"  --paths COUNT       use at most this many paths to one peer (default: 64)\n"
	"  --workers COUNT     move NCCL's data with this many threads, from 0 to 16\n"
	"                      (default: one for every three CPUs, and at most 8)\n"
	"  --key-file FILE     encrypt with this file's keys, or not at all with none\n"
	"                      (default: the file of braidctl keygen, if there is one)\n"
	"  --faults SPEC       inject faults into the packets sent, for example\n"
	"                      drop=1%,dup=0.5%,corrupt=0.1%,reorder=5%,delay=200us,seed=7\n"
	"  --help              show this and exit\n"
	"  --version           show the version and exit\n"
	"\n"
	"SIGUSR1 prints its counters.\n";

static const struct option long_options[] = {
	{ "listen", required_argument, NULL, 'l' },
	{ "parent", required_argument, NULL, 'P' },
	{ "timeout", required_argument, NULL, 't' },
	{ "ports", required_argument, NULL, 'p' },
	{ "allow", required_argument, NULL, 'a' },
	{ "mtu", required_argument, NULL, 'm' },
	{ "paths", required_argument, NULL, 'M' },
	{ "faults", required_argument, NULL, 'f' },
	{ "help", no_argument, NULL, 'h' },
	{ "version", no_argument, NULL, 'V' },
	{ "key-file", required_argument, NULL, 'k' },
	{ "workers", required_argument, NULL, 'w' },
	{ 0 },
};

static int parse_timeout(const char *text, uint32_t *timeout_ms, struct braid_error *error)
{
	if (!braid_parse_timeout(text, timeout_ms))
		return braid_fail(error, -EINVAL,
				  "--timeout takes a time from 1ms to 12 hours, not \"%.80s\"",
				  text);
	return 0;
}

static int take_option(void *context, int option, const char *value, struct braid_error *error)
{
	struct switch_options *options = context;
	struct braid_fault_spec spec;

	switch (option) {
	case 'l':
		return braid_parse_service(value, true, &options->listen, error);
	case 'P':
		return braid_parse_service(value, false, &options->parent, error);
	case 't':
		return parse_timeout(value, &options->timeout_ms, error);
	case 'p':
		return braid_parse_ports(value, &options->ports, error);
	case 'a':
		return braid_parse_subnets(value, &options->allowed, error);
	case 'm':
		return braid_parse_mtu(value, &options->mtu, error);
	case 'M':
		return braid_parse_paths(value, &options->paths, error);
	case 'w':
		return braid_parse_workers(value, &options->workers, error);
	case 'k':
		options->key_file = value;
		return 0;
	case 'f':
		options->faults = value;
		return braid_faults_parse(value, &spec, error);
	default:
		return braid_reject_argument(value, error);
	}
}

static const struct braid_program program = {
	.help = help,
	.version = "braid-switch " BRAID_VERSION "\n",
	.options = long_options,
	.take = take_option,
};

int parse_switch_options(int argc, char **argv, struct switch_options *options,
			 struct braid_error *error)
{
	int err;

	*options = (struct switch_options){ .timeout_ms = BRAID_DEFAULT_TIMEOUT_MS };
	err = braid_parse_workers("auto", &options->workers, error) ?:
		      braid_parse_command_line(&program, argc, argv, options, &options->help_text,
					       error);
	if (err || options->help_text)
		return err;
	return *options->listen.name ?
		       0 :
		       braid_fail(error, -EINVAL, "--listen HOST:PORT is required (see --help)");
}
