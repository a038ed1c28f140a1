// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/harness/oob.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#define POLL_MICROSECONDS 2000

static int own_rank;
static int oob_directory = -1;

void oob_init(int rank, const char *directory)
{
	own_rank = rank;
	oob_directory = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
	ASSERT(oob_directory >= 0);
}

int my_rank(void)
{
	return own_rank;
}

/* The file is renamed into place, so that a reader never sees part of a value. */
void publish(const char *key, const void *value, size_t size)
{
	char name[NAME_MAX], temporary[NAME_MAX];
	int file;

	snprintf(name, sizeof(name), "%d-%s", own_rank, key);
	snprintf(temporary, sizeof(temporary), "%d-%s.temporary", own_rank, key);
	file = openat(oob_directory, temporary, O_WRONLY | O_CREAT | O_EXCL, 0644);
	ASSERT(file >= 0);
	ASSERT_EQUAL(write(file, value, size), size);
	ASSERT(!close(file));
	ASSERT(!renameat(oob_directory, temporary, oob_directory, name));
}

void look_up(int rank, const char *key, void *value, size_t size)
{
	char name[NAME_MAX];
	int file;

	snprintf(name, sizeof(name), "%d-%s", rank, key);
	while ((file = openat(oob_directory, name, O_RDONLY)) < 0) {
		ASSERT_EQUAL(errno, ENOENT);
		progress();
		usleep(POLL_MICROSECONDS);
	}
	ASSERT_EQUAL(read(file, value, size), size);
	close(file);
}

bool is_published(int rank, const char *key)
{
	char name[NAME_MAX];

	snprintf(name, sizeof(name), "%d-%s", rank, key);
	return !faccessat(oob_directory, name, F_OK, 0);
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
	char unused;

	look_up(rank, event, &unused, 0);
}

void meet(const char *key)
{
	announce(key);
	await(!own_rank, key);
}
