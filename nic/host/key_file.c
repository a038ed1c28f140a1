// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/host/key_file.h"

#include <errno.h>
#include <fcntl.h>
#include <nettle/base16.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/parse.h"

#define SYSTEM_PATH "/etc/braid/key"
#define MAX_FILE_SIZE 4096
#define OVERFLOW_UID 65534
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

int key_file_user_path(char path[PATH_MAX], struct braid_error *error)
{
	const char *config = getenv("XDG_CONFIG_HOME"), *home = getenv("HOME");
	struct passwd entry, *found = NULL;
	int length = PATH_MAX;
	char strings[4096];

	if (config && *config == '/')
		length = snprintf(path, PATH_MAX, "%s/braid/key", config);
	else if (home && *home == '/')
		length = snprintf(path, PATH_MAX, "%s/.config/braid/key", home);
	else if (!getpwuid_r(geteuid(), &entry, strings, sizeof(strings), &found) && found)
		length = snprintf(path, PATH_MAX, "%s/.config/braid/key", found->pw_dir);
	if (length >= PATH_MAX)
		return braid_fail(
			error, -ENOENT,
			"neither XDG_CONFIG_HOME nor HOME names a directory (name a file)");
	return 0;
}

static bool is_absent(int err)
{
	return err == ENOENT || err == ENOTDIR;
}

/*
 * A file that may exist counts, so that a wrong permission, a broken link or a failing file system
 * cannot turn encryption off. But HOME is often another user's, as under sudo, so a file does not
 * count if this user may not look for its directory.
 */
static bool may_exist(char path[PATH_MAX])
{
	char *slash = strrchr(path, '/');
	struct stat status;
	bool is_broken;
	int err;

	*slash = '\0';
	err = lstat(path, &status) ? errno : 0;
	is_broken = !err && stat(path, &status);
	*slash = '/';
	if (err)
		return !is_absent(err) && err != EACCES;
	return is_broken || !lstat(path, &status) || !is_absent(errno);
}

int key_file_find(const char *setting, char path[PATH_MAX], struct braid_error *error)
{
	const char *const settings[] = { setting, getenv(BRAID_KEY_FILE_VARIABLE) };

	for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
		if (!settings[i] || braid_is_default(settings[i]))
			continue;
		if (!braid_trim(settings[i], strlen(settings[i]), path, PATH_MAX))
			return braid_fail(error, -ENAMETOOLONG, "the key file's name is too long");
		if (braid_is_none(path)) {
			*path = '\0';
			return 0;
		}
		if (*path)
			return 0;
	}
	if (key_file_user_path(path, error) || !may_exist(path)) {
		snprintf(path, PATH_MAX, SYSTEM_PATH);
		if (!may_exist(path))
			*path = '\0';
	}
	return 0;
}

/* Decodes a line without its comment. Returns how many bytes it has, or -1 if it is not a key's. */
static int decode_line(const char *line, size_t length, uint8_t key[BRAID_KEY_SIZE])
{
	struct base16_decode_ctx decoder;
	int size = 0;

	base16_decode_init(&decoder);
	for (size_t i = 0; i < length && line[i] != '#'; i++) {
		uint8_t byte;
		int made = base16_decode_single(&decoder, &byte, line[i]);

		if (made < 0 || (made && size == BRAID_KEY_SIZE))
			return -1;
		if (made)
			key[size++] = byte;
	}
	return base16_decode_final(&decoder) ? size : -1;
}

static bool has_key(const struct key_list *list, const uint8_t key[BRAID_KEY_SIZE])
{
	for (unsigned int i = 0; i < list->count; i++)
		if (!memcmp(list->keys[i], key, BRAID_KEY_SIZE))
			return true;
	return false;
}

static int parse_line(const char *path, unsigned int number, const char *line, size_t length,
		      struct key_list *list, struct braid_error *error)
{
	uint8_t key[BRAID_KEY_SIZE];
	int size = decode_line(line, length, key), err = 0;
	bool is_new = size == BRAID_KEY_SIZE && !has_key(list, key);

	if (size && size != BRAID_KEY_SIZE)
		err = braid_fail(error, -EINVAL,
				 "line %u of the key file %.150s is not 64 hexadecimal digits "
				 "(copy the file again, or make one with braidctl keygen)",
				 number, path);
	else if (is_new && list->count == BRAID_MAX_KEYS)
		err = braid_fail(
			error, -EINVAL,
			"the key file %.150s has more than %d keys (delete the last lines)", path,
			BRAID_MAX_KEYS);
	else if (is_new)
		memcpy(list->keys[list->count++], key, sizeof(key));
	explicit_bzero(key, sizeof(key));
	return err;
}

int key_file_parse(const char *path, const char *text, size_t length, struct key_list *list,
		   struct braid_error *error)
{
	size_t at = 0, mark = strlen(BYTE_ORDER_MARK);

	if (length >= mark && !memcmp(text, BYTE_ORDER_MARK, mark))
		at = mark;
	list->count = 0;
	for (unsigned int number = 1; at < length; number++) {
		size_t end = at;
		int err;

		while (end < length && text[end] != '\n' && text[end] != '\r')
			end++;
		err = parse_line(path, number, text + at, end - at, list, error);
		if (err)
			return err;
		at = end + 1 + (end + 1 < length && text[end] == '\r' && text[end + 1] == '\n');
	}
	if (!list->count)
		return braid_fail(
			error, -EINVAL,
			"the key file %.150s has no key (delete it, and run braidctl keygen)",
			path);
	return 0;
}

/*
 * An administrator may share a key with a group that was made for Braid's users. Such a file belongs
 * to root, which a user namespace shows as OVERFLOW_UID. Root's own group is no such choice.
 */
static bool is_private(const struct stat *status)
{
	bool is_shared = status->st_gid && (!status->st_uid || status->st_uid == OVERFLOW_UID);
	mode_t allowed = is_shared ? S_IRGRP : 0;

	return !(status->st_mode & (S_IRGRP | S_IWGRP | S_IROTH | S_IWOTH) & ~allowed);
}

static int cannot_read(const char *path, struct braid_error *error)
{
	return braid_fail(error, -errno, "cannot read the key file %.150s: %s (%s)", path,
			  strerror(errno),
			  errno == ENOENT ?
				  "make one with braidctl keygen, or copy it here" :
				  "it must belong to this user, or to root and a group of theirs");
}

static int read_open_file(int fd, const char *path, struct key_list *list,
			  struct braid_error *error)
{
	char text[MAX_FILE_SIZE];
	struct stat status;
	ssize_t length;
	int err;

	if (fstat(fd, &status))
		return cannot_read(path, error);
	if (!S_ISREG(status.st_mode) || status.st_size > MAX_FILE_SIZE)
		return braid_fail(error, -EINVAL,
				  "%.150s is not a key file (make one with braidctl keygen)", path);
	if (!is_private(&status))
		return braid_fail(
			error, -EPERM,
			"the key file %.150s is open to other users, with mode %03o "
			"(run chmod 600 on it, and make a new key if they may have read it)",
			path, status.st_mode & ACCESSPERMS);
	length = read(fd, text, sizeof(text));
	err = length < 0 ? cannot_read(path, error) :
			   key_file_parse(path, text, (size_t)length, list, error);
	explicit_bzero(text, sizeof(text));
	return err;
}

int key_file_read(const char *path, struct key_list *list, struct braid_error *error)
{
	/* Without O_NONBLOCK, opening a FIFO would wait for ever. */
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK), err;

	if (fd < 0)
		return cannot_read(path, error);
	err = read_open_file(fd, path, list, error);
	close(fd);
	return err;
}
