/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Parsers for settings as people type them: in any letter case, and with spaces around the value or
 * before its unit.
 */
#ifndef BRAID_UTIL_PARSE_H
#define BRAID_UTIL_PARSE_H

#include "util/base.h"
#include "util/error.h"

#define BRAID_DEFAULT_TIMEOUT_MS (10 * 60 * 1000)

/*
 * Copies length bytes as a string, without the spaces around them. Returns false if the copy does
 * not fit.
 */
bool braid_trim(const char *text, size_t length, char *copy, size_t size);
/* Whether text is this word, which the caller gives in lower case. */
bool braid_is_word(const char *text, const char *word);
/* These accept "none" or another word for off; "any" or "all"; and "default" or "auto". */
bool braid_is_none(const char *text);
bool braid_is_any(const char *text);
bool braid_is_default(const char *text);
/*
 * Copies the next item of a list that commas or spaces separate, and advances *list past the item.
 * An item that does not fit is cut and ends in "...", which no parser accepts. Returns false at the
 * end of the list.
 */
bool braid_next_item(const char **list, char *item, size_t size);

/* The parsers that return bool return false for text that is malformed or out of range. */
bool braid_parse_number(const char *text, uint64_t *number);
/*
 * Takes "200us", "30 seconds" or "1m30s". A number without a unit counts bare_unit nanoseconds, and
 * is rejected if bare_unit is zero.
 */
bool braid_parse_duration(const char *text, uint64_t bare_unit, uint64_t *nanoseconds);
/* Takes a QP's timeout: 1 ms to 12 hours, or "default". A number without a unit counts seconds. */
bool braid_parse_timeout(const char *text, uint32_t *milliseconds);
/* Takes "4096", "64K", "1.5 GB" or "256MiB". Every unit is a power of 1024. */
bool braid_parse_size(const char *text, uint64_t *bytes);
/* Takes 1, yes, true, on or enabled; and 0, no, false, off, disabled or none. */
bool braid_parse_bool(const char *text, bool *on);

/*
 * The last two parsers return 0 or -EINVAL. A fraction is written "0.5%" or "0.005", and lies
 * between 0 and 1. A bare "1" is rejected, because it may mean 1% or 100%.
 */
int braid_parse_fraction(const char *text, double *fraction, struct braid_error *error);
/*
 * Takes the name of a file to write, and gives the text itself, or NULL for "none". "1" and "yes"
 * are rejected, because the user probably took the setting for a boolean.
 */
int braid_parse_file(const char *text, const char **path, struct braid_error *error);

#endif
