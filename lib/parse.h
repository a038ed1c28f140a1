/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Settings as people type them: any letter case, with spaces around and before the unit. */
#ifndef BRAID_LIB_PARSE_H
#define BRAID_LIB_PARSE_H

#include "lib/base.h"

#define BRAID_DEFAULT_TIMEOUT_MS 10000

/* Copies length bytes as a string, less the spaces around them. False if that does not fit. */
bool braid_trim(const char *text, size_t length, char *copy, size_t room);
/* Whether text is this word, which is given in lower case. */
bool braid_is_word(const char *text, const char *word);

/* Each returns false for text that is not of its kind, or is out of range. */
bool braid_parse_number(const char *text, uint64_t *number);
/* "200us", "1.5 s", "2min"; a bare number counts in bare_unit nanoseconds, unless that is 0. */
bool braid_parse_duration(const char *text, uint64_t bare_unit, uint64_t *nanoseconds);
/* A duration that a queue pair can have as its timeout: 1 ms to 12 hours. Bare, it is seconds. */
bool braid_parse_timeout(const char *text, uint32_t *milliseconds);
/* "4096", "64K", "1.5 GB", "256MiB"; every unit is a power of 1024. */
bool braid_parse_size(const char *text, uint64_t *bytes);
/* "0.5%" or "0.005"; from 0 to 1. */
bool braid_parse_fraction(const char *text, double *fraction);
/* 1, yes, true or on; 0, no, false or off. */
bool braid_parse_switch(const char *text, bool *on);

#endif
