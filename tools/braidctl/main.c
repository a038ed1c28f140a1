// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* braidctl: looks at Braid's NICs and at the processes that use them. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "lib/command.h"
#include "lib/parse.h"
#include "tools/braidctl/braidctl.h"

static const char help[] =
	"Usage: braidctl [--json] COMMAND [OPTION]...\n"
	"Look at Braid's NICs, and at your processes that use them.\n"
	"\n"
	"  list                   the PCI NICs, and the processes' NICs and endpoints\n"
	"  stats                  counters, and each peer's traffic, round trip and paths\n"
	"    --watch              show rates, every second\n"
	"    --interval TIME      the same, this often\n"
	"    --count N            the same, this many times\n"
	"  pending                posted receives, unexpected messages and stalled sends\n"
	"  ping --listen [PORT]   wait for one ping (default: TCP port 4793)\n"
	"  ping HOST[:PORT]       reachability, latency, bandwidth, MTU and paths to there\n"
	"  doctor                 what is wrong with this machine's set-up, and the cures\n"
	"  report [FILE]          all that a bug report needs (default: braid-report.json)\n"
	"\n"
	"  --pid PID              only this process\n"
	"  --json                 print JSON: one object, or with rates, one a line\n"
	"  --help                 show this and exit\n"
	"  --version              show the version and exit\n";

static const struct option long_options[] = {
	{ "json", no_argument, NULL, 'j' },
	{ "pid", required_argument, NULL, 'p' },
	{ "watch", no_argument, NULL, 'w' },
	{ "interval", required_argument, NULL, 'i' },
	{ "count", required_argument, NULL, 'c' },
	{ "listen", no_argument, NULL, 'l' },
	{ "help", no_argument, NULL, 'h' },
	{ "version", no_argument, NULL, 'V' },
	{ 0 },
};

static const struct command {
	const char *name;
	int (*run)(const struct request *request);
	const char *options;
	bool has_operand;
} commands[] = {
	{ "list", run_list, "jp", false },	 { "stats", run_stats, "jpwic", false },
	{ "pending", run_pending, "jp", false }, { "ping", run_ping, "jl", true },
	{ "doctor", run_doctor, "j", false },	 { "report", run_report, "jp", true },
};

struct line {
	struct request request;
	const struct command *command;
	const char *answer; /* to --help or --version */
	bool given[UCHAR_MAX + 1];
};

static int take_word(struct line *line, const char *word, struct braid_error *error)
{
	if (line->command && line->command->has_operand && !line->request.operand) {
		line->request.operand = word;
		return 0;
	}
	if (line->command)
		return braid_refuse_word(word, error);
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		if (braid_is_word(word, commands[i].name)) {
			line->command = &commands[i];
			return 0;
		}
	}
	return braid_fail(error, -EINVAL, "unknown command \"%.80s\" (see --help)", word);
}

static int take_option(void *context, int option, const char *value, struct braid_error *error)
{
	struct line *line = context;
	struct request *request = &line->request;
	uint64_t number;

	line->given[option] = true;
	switch (option) {
	case BRAID_BARE_WORD:
		return take_word(line, value, error);
	case 'p':
	case 'c':
		if (!braid_parse_number(value, &number) || !number || number > INT_MAX)
			return braid_fail(error, -EINVAL,
					  "%s takes a positive number, not \"%.80s\"",
					  option == 'p' ? "--pid" : "--count", value);
		if (option == 'p')
			request->pid = (pid_t)number;
		else
			request->count = number;
		return 0;
	case 'i':
		if (braid_parse_duration(value, SEC, &request->interval) &&
		    request->interval >= 10 * MSEC && request->interval <= 3600 * SEC)
			return 0;
		return braid_fail(error, -EINVAL,
				  "--interval takes a time from 10ms to an hour, not \"%.80s\"",
				  value);
	default:
		return 0;
	}
}

static const struct braid_program program = {
	.help = help,
	.version = "braidctl " BRAID_VERSION "\n",
	.options = long_options,
	.take = take_option,
};

static int parse(int argc, char **argv, struct line *line, struct braid_error *error)
{
	int err = braid_read_command(&program, argc, argv, line, &line->answer, error);

	if (err || line->answer)
		return err;
	if (!line->command)
		return braid_fail(
			error, -EINVAL,
			"name a command: list, stats, pending, ping, doctor or report (see --help)");
	for (const struct option *option = long_options; option->name; option++) {
		if (line->given[option->val] && !strchr(line->command->options, option->val))
			return braid_fail(error, -EINVAL, "%s does not take --%s (see --help)",
					  line->command->name, option->name);
	}
	line->request.json = line->given['j'];
	line->request.listens = line->given['l'];
	if (!line->request.interval && (line->given['w'] || line->given['c']))
		line->request.interval = SEC;
	return 0;
}

int main(int argc, char **argv)
{
	struct braid_error error;
	struct line line = {};
	int status = EXIT_SUCCESS;

	if (parse(argc, argv, &line, &error))
		return braid_complain(&error, EXIT_USAGE);
	if (line.answer)
		fputs(line.answer, stdout);
	else if (line.command)
		status = line.command->run(&line.request);
	return fflush(stdout) || ferror(stdout) ? EXIT_FAILURE : status;
}
