// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/programs/harness/ranks.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#define POLL_MICROSECONDS 2000

static int own_rank;
static int meeting_folder = -1;

void ranks_join(int rank, const char *folder)
{
	own_rank = rank;
	meeting_folder = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
	require(meeting_folder >= 0);
}

int my_rank(void)
{
	return own_rank;
}

void publish(const char *key, const void *value, size_t size)
{
	char name[NAME_MAX], draft[NAME_MAX];
	int file;

	snprintf(name, sizeof(name), "%d-%s", own_rank, key);
	snprintf(draft, sizeof(draft), "%d-%s.draft", own_rank, key);
	file = openat(meeting_folder, draft, O_WRONLY | O_CREAT | O_EXCL, 0644);
	require(file >= 0);
	require_equal(write(file, value, size), size);
	require(!close(file));
	require(!renameat(meeting_folder, draft, meeting_folder, name));
}

void look_up(int rank, const char *key, void *value, size_t size)
{
	char name[NAME_MAX];
	int file;

	snprintf(name, sizeof(name), "%d-%s", rank, key);
	while ((file = openat(meeting_folder, name, O_RDONLY)) < 0) {
		require_equal(errno, ENOENT);
		progress();
		usleep(POLL_MICROSECONDS);
	}
	require_equal(read(file, value, size), size);
	close(file);
}

bool is_published(int rank, const char *key)
{
	char name[NAME_MAX];

	snprintf(name, sizeof(name), "%d-%s", rank, key);
	return !faccessat(meeting_folder, name, F_OK, 0);
}

struct name swap_names(const struct endpoint *endpoint)
{
	struct name theirs;

	publish("name", &endpoint->name, sizeof(endpoint->name));
	look_up(!own_rank, "name", &theirs, sizeof(theirs));
	return theirs;
}

void announce(const char *event)
{
	publish(event, "", 0);
}

void await(int rank, const char *event)
{
	char nothing;

	look_up(rank, event, &nothing, 0);
}

void meet(const char *place)
{
	announce(place);
	await(!own_rank, place);
}
