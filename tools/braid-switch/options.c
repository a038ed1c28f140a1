// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braid-switch/options.h"

#include <errno.h>
#include <getopt.h>

#include "lib/parse.h"
#include "nic/link/faults.h"
#include "uapi/braid_admin.h"

#define DEFAULT_TIMEOUT_MS 10000

static const char help[] =
	"Usage: braid-switch --listen HOST:PORT [OPTION]...\n"
	"Serve in-network collectives to the programs whose FI_BRAID_SWITCH names it.\n"
	"\n"
	"  --listen HOST:PORT  its UDP address; port 0 takes a free one\n"
	"  --parent HOST:PORT  the switch above it in a tree (default: it is the root)\n"
	"  --timeout TIME      silence after which a neighbour is dead (default: 10s)\n"
	"  --ports FIRST-LAST  take source ports from this range\n"
	"  --faults SPEC       mistreat the packets sent, for example\n"
	"                      drop=1%,dup=0.5%,corrupt=0.1%,reorder=5%,delay=200us,seed=7\n"
	"  --help              show this and exit\n"
	"  --version           show the version and exit\n"
	"\n"
	"SIGUSR1 prints its counters.\n";

static const struct option long_options[] = {
	{ "listen", required_argument, NULL, 'l' },  { "parent", required_argument, NULL, 'P' },
	{ "timeout", required_argument, NULL, 't' }, { "ports", required_argument, NULL, 'p' },
	{ "faults", required_argument, NULL, 'f' },  { "help", no_argument, NULL, 'h' },
	{ "version", no_argument, NULL, 'V' },	     { 0 },
};

static int take_timeout(const char *text, uint32_t *timeout_ms, struct braid_error *error)
{
	uint64_t time;

	if (!braid_parse_duration(text, SEC, &time) || time < MSEC ||
	    time / MSEC > (uint64_t)BRAID_MAX_TIMEOUT_MS)
		return braid_fail(error, -EINVAL,
				  "--timeout takes a time from 1ms to 12 hours, not \"%.80s\"",
				  text);
	*timeout_ms = time / MSEC;
	return 0;
}

/* The word is the argument at which getopt_long() found the option. */
static int take_option(struct switch_options *options, int option, const char *word,
		       struct braid_error *error)
{
	struct braid_fault_spec spec;

	switch (option) {
	case 'l':
		return braid_parse_service(optarg, true, &options->listen, error);
	case 'P':
		return braid_parse_service(optarg, false, &options->parent, error);
	case 't':
		return take_timeout(optarg, &options->timeout_ms, error);
	case 'p':
		return braid_parse_ports(optarg, &options->ports, error);
	case 'f':
		options->faults = optarg;
		return braid_faults_parse(optarg, &spec, error);
	case 'h':
		options->answer = help;
		return 0;
	case 'V':
		options->answer = "braid-switch " BRAID_VERSION "\n";
		return 0;
	case ':':
		return braid_fail(error, -EINVAL, "%s needs a value (see --help)", word);
	default:
		return braid_fail(error, -EINVAL, "unknown option \"%.80s\" (see --help)", word);
	}
}

int parse_switch_options(int argc, char **argv, struct switch_options *options,
			 struct braid_error *error)
{
	int err = 0;

	*options = (struct switch_options){ .timeout_ms = DEFAULT_TIMEOUT_MS };
	while (!err && !options->answer) {
		const char *word = argv[optind];
		int option = getopt_long(argc, argv, "+:h", long_options, NULL);

		if (option == -1)
			break;
		err = take_option(options, option, word, error);
	}
	if (err || options->answer)
		return err;
	if (optind < argc)
		return braid_fail(error, -EINVAL, "unexpected argument \"%.80s\" (see --help)",
				  argv[optind]);
	return *options->listen.name ?
		       0 :
		       braid_fail(error, -EINVAL, "--listen HOST:PORT is required (see --help)");
}
