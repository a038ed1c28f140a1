// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braid-sim/options.h"

#include <errno.h>
#include <stdlib.h>

#include "util/command.h"
#include "util/parse.h"
#include "tools/braid-sim/host.h"

#define MAX_HOSTS 8192
#define MAX_SHARING_FLOWS 32
#define MAX_GSO_SEGMENTS 64
#define MAX_OVERSUBSCRIPTION 16
#define MAX_GIB 64
#define MAX_SECONDS 10
#define MAX_GIGABITS 1600
#define MIN_RMEM_KIB 16
#define MAX_RMEM_MIB 256
#define MAX_LINK_DELAY_US 1000

#define DEFAULT_GIGABITS 100
#define DEFAULT_RMEM_MAX (4 * MIB)
#define DEFAULT_SIZE 2000000
#define DEFAULT_SHARING_FLOWS 6
#define DEFAULT_INTERVAL (10 * PS_PER_MS)

const char *const scenario_names[SCENARIOS] = { "incast",  "permutation", "ring",
						"sharing", "allreduce",	  "doubling" };

static const char help[] =
	"Usage: braid-sim SCENARIO [OPTION]...\n"
	"Run Braid's transport on a simulated fat tree, packet by packet.\n"
	"\n"
	"Scenarios:\n"
	"  incast --senders N     N hosts write to one, all at once (up to 8191)\n"
	"  permutation --hosts N  each host writes to one, and hears from one (up to 8192)\n"
	"  ring --hosts N         a pipelined ring allreduce (up to 8192)\n"
	"  sharing [--senders N]  long-lived flows share a link (default: 6; up to 32)\n"
	"  allreduce --hosts N    a float32 allreduce in the switches (up to 8192)\n"
	"  doubling --hosts N     the same among hosts, by recursive doubling (a power of 2)\n"
	"\n"
	"Traffic:\n"
	"  --size BYTES           of each flow, or of the allreduce (default: 2000000);\n"
	"                         K, MB, GiB and the like are all powers of 1024\n"
	"  --link WHICH           the link to share: receiver (default) or uplink\n"
	"  --interval TIME        how long to measure sharing (default: 10ms)\n"
	"  --seed N               for placement and random events (default: 1)\n"
	"Hosts:\n"
	"  --single-path          give each flow one path, not 64\n"
	"  --dctcp                run single-path DCTCP in place of Braid, as a baseline\n"
	"  --burst N              hand the NIC up to N packets at once (default: 15, as GSO)\n"
	"  --rmem-max BYTES       their net.core.rmem_max (default: 4MiB)\n"
	"Fabric:\n"
	"  --link-rate RATE       of every link, in Gb/s (default: 100)\n"
	"  --link-delay TIME      of every link (default: 1us)\n"
	"  --no-trim              a full queue drops packets (the default)\n"
	"  --trim                 queues are shallower, and a full one trims packets\n"
	"  --no-ecn               switches mark no packets\n"
	"  --loss CHANCE          lose packets at random, such as 0.1% or 0.001\n"
	"  --slow-links N         N core links into one pod run at a quarter speed\n"
	"  --fail-link TIME       a core link in use goes dead then, such as 50us\n"
	"  --oversubscribe K      edge switches have K times fewer uplinks than hosts\n"
	"Output:\n"
	"  --json                 print one JSON object\n"
	"  --svg FILE             also draw the flows and the deepest queue\n"
	"  --help                 show this and exit\n"
	"  --version              show the version and exit\n";

static const struct option long_options[] = {
	{ "senders", required_argument, NULL, 'n' },
	{ "hosts", required_argument, NULL, 'N' },
	{ "size", required_argument, NULL, 's' },
	{ "link", required_argument, NULL, 'l' },
	{ "interval", required_argument, NULL, 'i' },
	{ "seed", required_argument, NULL, 'r' },
	{ "single-path", no_argument, NULL, '1' },
	{ "dctcp", no_argument, NULL, 'd' },
	{ "rmem-max", required_argument, NULL, 'm' },
	{ "link-rate", required_argument, NULL, 'R' },
	{ "link-delay", required_argument, NULL, 'D' },
	{ "trim", no_argument, NULL, 'T' },
	{ "no-ecn", no_argument, NULL, 'E' },
	{ "burst", required_argument, NULL, 'b' },
	{ "no-trim", no_argument, NULL, 't' },
	{ "loss", required_argument, NULL, 'p' },
	{ "slow-links", required_argument, NULL, 'w' },
	{ "fail-link", required_argument, NULL, 'f' },
	{ "oversubscribe", required_argument, NULL, 'o' },
	{ "json", no_argument, NULL, 'j' },
	{ "svg", required_argument, NULL, 'g' },
	{ "help", no_argument, NULL, 'h' },
	{ "version", no_argument, NULL, 'V' },
	{ 0 },
};

/*
 * These values are parsed last, because their meaning depends on the scenario, which may come after
 * them.
 */
struct deferred {
	const char *scenario, *senders, *hosts, *size, *link, *interval, *slow_links,
		*oversubscribe;
};

/* Leaves *count unchanged if text is NULL, which means that the option was not given. */
static int take_count(const char *name, const char *text, uint32_t min, uint32_t max,
		      uint32_t *count, struct braid_error *error)
{
	uint64_t number;

	if (!text)
		return 0;
	if (!braid_parse_number(text, &number) || number < min || number > max)
		return braid_fail(error, -EINVAL, "%s takes a number from %u to %u, not \"%.80s\"",
				  name, min, max, text);
	*count = (uint32_t)number;
	return 0;
}

static int take_time(const char *name, const char *text, uint64_t min_us, uint64_t *time,
		     struct braid_error *error)
{
	uint64_t ns;

	if (!braid_parse_duration(text, USEC, &ns) || ns < min_us * USEC || ns > MAX_SECONDS * SEC)
		return braid_fail(error, -EINVAL, "%s takes a time from %uus to %ds, not \"%.80s\"",
				  name, (unsigned int)min_us, MAX_SECONDS, text);
	*time = ns * PS_PER_NS;
	return 0;
}

static int take_loss(const char *text, uint64_t *loss, struct braid_error *error)
{
	struct braid_error cause;
	double fraction;

	if (braid_parse_fraction(text, &fraction, &cause))
		return braid_fail(error, -EINVAL, "--loss: %s", cause.text);
	*loss = ((uint64_t)(2 * fraction * CERTAIN) + 1) / 2;
	return 0;
}

static int take_rmem_max(const char *text, uint32_t *bytes, struct braid_error *error)
{
	uint64_t size;

	if (!braid_parse_size(text, &size) || size < MIN_RMEM_KIB * KIB ||
	    size > MAX_RMEM_MIB * MIB)
		return braid_fail(error, -EINVAL,
				  "--rmem-max takes a size from %d KiB to %d MiB, not \"%.80s\"",
				  MIN_RMEM_KIB, MAX_RMEM_MIB, text);
	*bytes = (uint32_t)size;
	return 0;
}

static bool is_gigabits(const char *unit)
{
	static const char *const units[] = { "", "g", "gb/s", "gbit", "gbit/s", "gbps", "gbe" };

	for (size_t i = 0; i < ARRAY_SIZE(units); i++)
		if (braid_is_word(unit, units[i]))
			return true;
	return false;
}

/* A byte must take a whole number of picoseconds, as it does at every rate of Ethernet. */
static int take_link_rate(const char *text, uint32_t *byte_time, struct braid_error *error)
{
	char *unit;
	long gigabits = strtol(text, &unit, 10);

	if (gigabits < 1 || gigabits > MAX_GIGABITS || GIGABIT_BYTE_TIME % gigabits ||
	    !is_gigabits(unit))
		return braid_fail(
			error, -EINVAL,
			"--link-rate takes 1 to %d Gb/s that divide 8000, such as 10, 25 or 400, not \"%.80s\"",
			MAX_GIGABITS, text);
	*byte_time = GIGABIT_BYTE_TIME / gigabits;
	return 0;
}

static int take_link_delay(const char *text, uint64_t *delay, struct braid_error *error)
{
	uint64_t ns;

	if (!braid_parse_duration(text, USEC, &ns) || !ns || ns > MAX_LINK_DELAY_US * USEC)
		return braid_fail(error, -EINVAL,
				  "--link-delay takes a time from 1ns to %dus, not \"%.80s\"",
				  MAX_LINK_DELAY_US, text);
	*delay = ns * PS_PER_NS;
	return 0;
}

struct parse_state {
	struct options *options;
	struct deferred deferred;
};

static int take_option(void *context, int option, const char *value, struct braid_error *error)
{
	struct parse_state *state = context;
	struct options *options = state->options;
	struct deferred *deferred = &state->deferred;

	switch (option) {
	case 'n':
		deferred->senders = value;
		return 0;
	case 'N':
		deferred->hosts = value;
		return 0;
	case 's':
		deferred->size = value;
		return 0;
	case 'l':
		deferred->link = value;
		return 0;
	case 'i':
		deferred->interval = value;
		return 0;
	case 'w':
		deferred->slow_links = value;
		return 0;
	case 'o':
		deferred->oversubscribe = value;
		return 0;
	case 'r':
		if (braid_parse_number(value, &options->seed))
			return 0;
		return braid_fail(error, -EINVAL, "--seed takes a whole number, not \"%.80s\"",
				  value);
	case '1':
		options->paths = 1;
		return 0;
	case 'b':
		return take_count("--burst", value, 1, MAX_GSO_SEGMENTS, &options->burst, error);
	case 'd':
		options->dctcp = true;
		return 0;
	case 'm':
		return take_rmem_max(value, &options->rmem_max, error);
	case 'R':
		return take_link_rate(value, &options->fabric.byte_time, error);
	case 'D':
		return take_link_delay(value, &options->fabric.link_delay, error);
	case 't':
	case 'T':
		options->fabric.trims = option == 'T';
		return 0;
	case 'E':
		options->fabric.marks = false;
		return 0;
	case 'p':
		return take_loss(value, &options->fabric.loss, error);
	case 'f':
		return take_time("--fail-link", value, 0, &options->fabric.fail_at, error);
	case 'j':
		options->json = true;
		return 0;
	case 'g':
		options->svg = value;
		return 0;
	default:
		if (deferred->scenario)
			return braid_reject_argument(value, error);
		deferred->scenario = value;
		return 0;
	}
}

static const struct braid_program program = {
	.help = help,
	.version = "braid-sim " BRAID_VERSION "\n",
	.options = long_options,
	.take = take_option,
};

static int take_scenario(struct options *options, const char *name, struct braid_error *error)
{
	static const char choices[] = "incast, permutation, ring, sharing, allreduce or doubling";

	if (!name)
		return braid_fail(error, -EINVAL, "name a scenario: %s (see --help)", choices);
	for (options->scenario = 0; options->scenario < SCENARIOS; options->scenario++) {
		if (braid_is_word(name, scenario_names[options->scenario]))
			return 0;
	}
	return braid_fail(error, -EINVAL, "unknown scenario \"%.80s\" (choose %s)", name, choices);
}

static int check_options_apply(const struct options *options, const struct deferred *deferred,
			       struct braid_error *error)
{
	enum scenario scenario = options->scenario;
	bool in_network = scenario == ALLREDUCE;
	bool sharing = scenario == SHARING, has_senders = sharing || scenario == INCAST;
	const struct {
		const char *name, *value;
		bool taken, needed;
	} rules[] = {
		{ "--senders", deferred->senders, has_senders, scenario == INCAST },
		{ "--hosts", deferred->hosts, !has_senders, !has_senders },
		{ "--size", deferred->size, !sharing, false },
		{ "--oversubscribe", deferred->oversubscribe, !sharing && !in_network, false },
		{ "--fail-link", options->fabric.fail_at == NEVER ? NULL : "", !in_network, false },
		{ "--svg", options->svg, !in_network && scenario != DOUBLING, false },
		{ "--dctcp", options->dctcp ? "" : NULL, has_senders || scenario == PERMUTATION,
		  false },
		{ "--link", deferred->link, sharing, false },
		{ "--interval", deferred->interval, sharing, false },
	};

	for (size_t i = 0; i < ARRAY_SIZE(rules); i++) {
		if (rules[i].value && !rules[i].taken)
			return braid_fail(error, -EINVAL, "%s does not take %s (see --help)",
					  scenario_names[scenario], rules[i].name);
	}
	for (size_t i = 0; i < ARRAY_SIZE(rules); i++) {
		if (!rules[i].value && rules[i].needed)
			return braid_fail(error, -EINVAL, "%s needs %s N (see --help)",
					  scenario_names[scenario], rules[i].name);
	}
	return 0;
}

static int finish_completion_options(struct options *options, const struct deferred *deferred,
				     struct braid_error *error)
{
	uint32_t oversubscription = 1;

	if (take_count("--senders", deferred->senders, 1, MAX_HOSTS - 1, &options->streams,
		       error) ||
	    take_count("--hosts", deferred->hosts, 2, MAX_HOSTS, &options->streams, error) ||
	    take_count("--oversubscribe", deferred->oversubscribe, 1, MAX_OVERSUBSCRIPTION,
		       &oversubscription, error))
		return -EINVAL;
	if (deferred->size && (!braid_parse_size(deferred->size, &options->size) ||
			       !options->size || options->size > MAX_GIB * GIB))
		return braid_fail(error, -EINVAL,
				  "--size takes a size from 1 byte to %d GiB, not \"%.80s\"",
				  MAX_GIB, deferred->size);
	options->hosts = options->streams + (options->scenario == INCAST);
	options->tree = tree_for(options->hosts, oversubscription);
	if (options->scenario == ALLREDUCE &&
	    (options->size % sizeof(float) || options->size > GIB))
		return braid_fail(error, -EINVAL,
				  "allreduce takes a --size that is a multiple of 4, up to 1 GiB");
	if (options->scenario == DOUBLING && !is_power_of_two(options->hosts))
		return braid_fail(error, -EINVAL, "doubling takes a power of two for --hosts");
	if (options->scenario == DOUBLING)
		options->streams *= __builtin_ctz(options->hosts);
	return 0;
}

static int finish_sharing_options(struct options *options, const struct deferred *deferred,
				  struct braid_error *error)
{
	uint32_t senders = DEFAULT_SHARING_FLOWS;

	if (take_count("--senders", deferred->senders, 2, MAX_SHARING_FLOWS, &senders, error) ||
	    (deferred->interval &&
	     take_time("--interval", deferred->interval, 1, &options->interval, error)))
		return -EINVAL;
	options->shares_uplink = deferred->link && braid_is_word(deferred->link, "uplink");
	if (deferred->link && !options->shares_uplink && !braid_is_word(deferred->link, "receiver"))
		return braid_fail(error, -EINVAL, "--link takes receiver or uplink, not \"%.80s\"",
				  deferred->link);
	options->streams = senders;
	options->hosts = options->shares_uplink ? 2 * senders : senders + 1;

	/*
	 * One edge switch holds all the senders. When they are to share an uplink, the switch gets
	 * only one.
	 */
	options->tree = tree_for(options->hosts, senders);
	options->tree.uplinks = options->shares_uplink ? 1 : options->tree.edge_slots;
	return 0;
}

static int finish_options(struct options *options, const struct deferred *deferred,
			  struct braid_error *error)
{
	if (take_scenario(options, deferred->scenario, error) ||
	    check_options_apply(options, deferred, error))
		return -EINVAL;
	if (options->scenario == SHARING ? finish_sharing_options(options, deferred, error) :
					   finish_completion_options(options, deferred, error))
		return -EINVAL;
	return take_count("--slow-links", deferred->slow_links, 0, tree_core_links(&options->tree),
			  &options->fabric.slow_links, error);
}

int parse_sim_options(int argc, char **argv, struct options *options, struct braid_error *error)
{
	struct parse_state state = { .options = options };
	int err;

	*options = (struct options){
		.size = DEFAULT_SIZE,
		.interval = DEFAULT_INTERVAL,
		.seed = 1,
		.fabric = { .byte_time = GIGABIT_BYTE_TIME / DEFAULT_GIGABITS,
			    .link_delay = PS_PER_US,
			    .marks = true,
			    .fail_at = NEVER },
		.burst = MAX_BURST,
		.rmem_max = DEFAULT_RMEM_MAX,
		.paths = BRAID_MAX_PATHS,
	};
	err = braid_parse_command_line(&program, argc, argv, &state, &options->help_text, error);
	if (err || options->help_text)
		return err;
	return finish_options(options, &state.deferred, error);
}
