// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "qemu-device/commands.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "util/parse.h"

static int execute_line(struct commands *commands, struct braid_error *error)
{
	static const struct braid_fault_spec cut = { .drop = 1 };
	struct braid_fault_spec faults = { 0 };
	char *line = commands->line;

	if (commands->length >= MAX_COMMAND_SIZE)
		return braid_fail(error, -EINVAL, "a command may have at most %d bytes",
				  MAX_COMMAND_SIZE - 1);
	line[commands->length] = '\0';
	if (braid_is_word(line, "link-down"))
		commands->link_down = true;
	else if (braid_is_word(line, "link-up"))
		commands->link_down = false;
	else if (braid_is_word(line, "unplug"))
		function_set_absent(commands->function, true);
	else if (braid_is_word(line, "plug"))
		function_set_absent(commands->function, false);
	else if (!braid_faults_parse(line, &faults, error))
		commands->faults = faults;
	else
		return -EINVAL;
	braid_udp_change_faults(commands->link,
				commands_link_is_down(commands) ? &cut : &commands->faults);
	return 0;
}

static void execute_and_reply(struct commands *commands)
{
	struct braid_error error;

	if (execute_line(commands, &error))
		printf("error: %s\n", error.text);
	else
		puts("ok");
	fflush(stdout);
}

void commands_serve(struct commands *commands)
{
	char bytes[MAX_COMMAND_SIZE];
	ssize_t count = read(commands->fd, bytes, sizeof(bytes));

	if (!count || (count < 0 && errno != EAGAIN && errno != EINTR))
		commands->fd = -1;
	for (ssize_t i = 0; i < count; i++) {
		if (bytes[i] == '\n') {
			execute_and_reply(commands);
			commands->length = 0;
		} else if (commands->length < MAX_COMMAND_SIZE) {
			commands->line[commands->length++] = bytes[i];
		}
	}
}
