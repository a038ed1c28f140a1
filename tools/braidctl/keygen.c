// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* braidctl keygen makes a key file, or puts a new key before those that the file has. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/command.h"
#include "nic/host/key_file.h"
#include "tools/braidctl/braidctl.h"

static const char heading[] = "# Braid's keys, newest first. Keep them secret.\n";

struct keygen {
	char path[PATH_MAX];
	struct key_list list;
	bool existed;
	struct stat old; /* if the file existed */
};

static int cannot_write(const char *path, struct braid_error *error)
{
	return braid_fail(error, -errno, "cannot write %.200s: %s", path, strerror(errno));
}

/* Without an operand, this takes the key file that is in use, so that a new key is not hidden. */
static int choose_path(const char *operand, char path[PATH_MAX], struct braid_error *error)
{
	int err;

	if (operand) {
		if (!*operand || snprintf(path, PATH_MAX, "%s", operand) >= PATH_MAX)
			return braid_fail(error, -EINVAL, "the file's name is empty or too long");
		return 0;
	}
	err = key_file_find(NULL, path, error);
	return err || *path ? err : key_file_user_path(path, error);
}

/* /etc/braid holds other settings too, so the directories are not private. The file is. */
static int make_directories(const char *path, struct braid_error *error)
{
	char directory[PATH_MAX];

	for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
		snprintf(directory, sizeof(directory), "%.*s", (int)(slash - path), path);
		if (access(directory, F_OK) && mkdir(directory, 0755) && errno != EEXIST)
			return cannot_write(directory, error);
	}
	return 0;
}

/* The older keys stay, so that new jobs can talk to switches and NICs that are already running. */
static int add_key(struct keygen *keygen, struct braid_error *error)
{
	struct key_list *list = &keygen->list;
	char resolved[PATH_MAX];
	int err;

	keygen->existed = !stat(keygen->path, &keygen->old);
	err = keygen->existed ? key_file_read(keygen->path, list, error) :
				make_directories(keygen->path, error);
	if (err)
		return err;
	if (list->count == BRAID_MAX_KEYS)
		return braid_fail(
			error, -ENOSPC,
			"%.150s already has %d keys (delete the last lines, once the jobs, "
			"NICs and switches that started with only those have ended)",
			keygen->path, BRAID_MAX_KEYS);
	/* Renaming over a symbolic link would leave the old keys in the file that it names. */
	if (realpath(keygen->path, resolved))
		memcpy(keygen->path, resolved, sizeof(resolved));
	memmove(list->keys[1], list->keys[0], list->count++ * sizeof(list->keys[0]));
	if (getrandom(list->keys[0], BRAID_KEY_SIZE, 0) != BRAID_KEY_SIZE)
		return braid_fail(error, -errno, "cannot make a key: %s", strerror(errno));
	return 0;
}

static bool fill(int fd, const struct keygen *keygen)
{
	if (dprintf(fd, "%s", heading) < 0)
		return false;
	for (unsigned int key = 0; key < keygen->list.count; key++)
		for (size_t i = 0; i < BRAID_KEY_SIZE; i++)
			if (dprintf(fd, "%02x%s", keygen->list.keys[key][i],
				    i == BRAID_KEY_SIZE - 1 ? "\n" : "") < 0)
				return false;
	if (keygen->existed && (fchown(fd, keygen->old.st_uid, keygen->old.st_gid) ||
				fchmod(fd, keygen->old.st_mode & ACCESSPERMS)))
		return false;
	return !fsync(fd);
}

/* A process that starts meanwhile reads either the old file or the new one, and never a part. */
static int replace_file(const struct keygen *keygen, struct braid_error *error)
{
	char temporary[PATH_MAX + 8];
	int fd, err = 0;

	snprintf(temporary, sizeof(temporary), "%s.XXXXXX", keygen->path);
	fd = mkstemp(temporary);
	if (fd < 0)
		return cannot_write(keygen->path, error);
	if (!fill(fd, keygen) || rename(temporary, keygen->path)) {
		err = cannot_write(keygen->path, error);
		unlink(temporary);
	}
	close(fd);
	return err;
}

int run_keygen(const struct args *args)
{
	struct keygen keygen = { 0 };
	struct braid_error error;
	int err = choose_path(args->operand, keygen.path, &error) ?:
			  add_key(&keygen, &error)		  ?:
								    replace_file(&keygen, &error);

	if (!err && keygen.existed)
		printf("Added a key to %s. The older keys after it still work, until you delete them.\n",
		       keygen.path);
	else if (!err)
		printf("Made %s.\n", keygen.path);
	if (!err)
		puts("Copy it, with its mode, to every host that does not share it.");
	explicit_bzero(&keygen.list, sizeof(keygen.list));
	return err ? braid_print_error(&error, EXIT_FAILURE) : EXIT_SUCCESS;
}
