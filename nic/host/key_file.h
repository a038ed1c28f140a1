/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The key file, whose presence turns encryption on. It is text, with a key of 64 hexadecimal digits
 * on each line, newest first, and comments that start with #. No error message quotes it.
 */
#ifndef BRAID_NIC_HOST_KEY_FILE_H
#define BRAID_NIC_HOST_KEY_FILE_H

#include <limits.h>

#include "util/error.h"
#include "nic/transport/cipher.h"

#define BRAID_KEY_SIZE 32
#define BRAID_KEY_FILE_VARIABLE "FI_BRAID_KEY_FILE"

/* The caller wipes this with explicit_bzero(). */
struct key_list {
	unsigned int count;
	uint8_t keys[BRAID_MAX_KEYS][BRAID_KEY_SIZE];
};

/* These functions return 0 or a negative errno. A setting may be NULL, "default" or "none". */

/* Gives the path of the user's own key file, whether or not that exists. */
int key_file_user_path(char path[PATH_MAX], struct braid_error *error);
/*
 * Gives the path of the key file to use, or "" if there is none. That is the setting, or else
 * FI_BRAID_KEY_FILE, or else the first to exist of the user's file and /etc/braid/key.
 */
int key_file_find(const char *setting, char path[PATH_MAX], struct braid_error *error);
/* Fails if the file is open to other users. */
int key_file_read(const char *path, struct key_list *list, struct braid_error *error);
/* The path is for messages. */
int key_file_parse(const char *path, const char *text, size_t length, struct key_list *list,
		   struct braid_error *error);

#endif
