// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* braidctl inspects Braid's NICs and the processes that use them. This file parses its options. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "util/command.h"
#include "util/parse.h"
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
	"  doctor                 what is wrong with this machine's set-up, and how to fix it\n"
	"  report [FILE]          all that a bug report needs (default: braid-report.json)\n"
	"  keygen [FILE]          make a key, which turns encryption on, or add a newer one\n"
	"                         (default: ~/.config/braid/key)\n"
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
	int (*run)(const struct args *args);
	const char *options; /* the letters, from long_options, of those that it accepts */
	bool has_operand;
} commands[] = {
	{ "list", run_list, "jp", false },	 { "stats", run_stats, "jpwic", false },
	{ "pending", run_pending, "jp", false }, { "ping", run_ping, "jl", true },
	{ "doctor", run_doctor, "j", false },	 { "report", run_report, "jp", true },
	{ "keygen", run_keygen, "", true },
};

struct command_line {
	struct args args;
	const struct command *command;
	const char *help_text; /* the text for --help or --version */
	bool given[UCHAR_MAX + 1];
};

static int take_positional(struct command_line *line, const char *word, struct braid_error *error)
{
	if (line->command && line->command->has_operand && !line->args.operand) {
		line->args.operand = word;
		return 0;
	}
	if (line->command)
		return braid_reject_argument(word, error);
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
	struct command_line *line = context;
	struct args *args = &line->args;
	uint64_t number;

	line->given[option] = true;
	switch (option) {
	case BRAID_POSITIONAL:
		return take_positional(line, value, error);
	case 'p':
	case 'c':
		if (!braid_parse_number(value, &number) || !number || number > INT_MAX)
			return braid_fail(error, -EINVAL,
					  "%s takes a positive number, not \"%.80s\"",
					  option == 'p' ? "--pid" : "--count", value);
		if (option == 'p')
			args->pid = (pid_t)number;
		else
			args->count = number;
		return 0;
	case 'i':
		if (braid_parse_duration(value, SEC, &args->interval) &&
		    args->interval >= 10 * MSEC && args->interval <= 3600 * SEC)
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

static int parse(int argc, char **argv, struct command_line *line, struct braid_error *error)
{
	int err = braid_parse_command_line(&program, argc, argv, line, &line->help_text, error);

	if (err || line->help_text)
		return err;
	if (!line->command)
		return braid_fail(
			error, -EINVAL,
			"name a command: list, stats, pending, ping, doctor, report or keygen (see --help)");
	for (const struct option *option = long_options; option->name; option++) {
		if (line->given[option->val] && !strchr(line->command->options, option->val))
			return braid_fail(error, -EINVAL, "%s does not take --%s (see --help)",
					  line->command->name, option->name);
	}
	line->args.json = line->given['j'];
	line->args.listens = line->given['l'];
	if (!line->args.interval && (line->given['w'] || line->given['c']))
		line->args.interval = SEC;
	return 0;
}

int main(int argc, char **argv)
{
	struct braid_error error;
	struct command_line line = {};
	int status = EXIT_SUCCESS;

	if (parse(argc, argv, &line, &error))
		return braid_print_error(&error, EXIT_USAGE);
	if (line.help_text)
		fputs(line.help_text, stdout);
	else if (line.command)
		status = line.command->run(&line.args);
	return fflush(stdout) || ferror(stdout) ? EXIT_FAILURE : status;
}
