// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "qemu-device/commands.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "util/parse.h"

static void print_counters(const struct commands *commands)
{
	const struct braid_command read = { .opcode = htole32(BRAID_ADMIN_READ_COUNTERS) };
	const struct braid_fault_counts *faults = braid_udp_fault_counts(commands->link);
	struct braid_response response;

	braid_nic_admin(commands->function->nic, &read, &response);
#define PRINT(name) printf(#name "=%" PRIu64 " ", le64toh(response.counters[BRAID_COUNTER_##name]));
	BRAID_COUNTERS(PRINT)
#undef PRINT
	printf("faults_dropped=%" PRIu64 " faults_duplicated=%" PRIu64 " faults_corrupted=%" PRIu64
	       " faults_reordered=%" PRIu64 " faults_delayed=%" PRIu64 "\n",
	       faults->dropped, faults->duplicated, faults->corrupted, faults->reordered,
	       faults->delayed);
}

static int execute_line(struct commands *commands, struct braid_error *error)
{
	static const struct braid_fault_spec cut = { .drop = 1 };
	struct braid_fault_spec faults = { 0 };
	char *line = commands->line;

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

	commands->line[min_u64(commands->length, MAX_COMMAND_SIZE - 1)] = '\0';
	if (commands->length >= MAX_COMMAND_SIZE)
		printf("error: a command may have at most %d bytes\n", MAX_COMMAND_SIZE - 1);
	else if (braid_is_word(commands->line, "counters"))
		print_counters(commands);
	else if (execute_line(commands, &error))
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
