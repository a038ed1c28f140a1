// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Reads a list of faults as the user wrote it. */
#include <errno.h>

#include "lib/parse.h"
#include "nic/link/faults.h"

#define EXAMPLE "drop=1%,dup=0.5%,corrupt=0.1%,reorder=5%,delay=200us,seed=7"

static int parse_chance(const char *name, const char *value, double *chance,
			struct braid_error *error)
{
	if (braid_parse_fraction(value, chance))
		return 0;
	return braid_fail(
		error, -EINVAL,
		"fault \"%s\" cannot be \"%s\": give a chance from 0%% to 100%%, such as 1%% or 0.01",
		name, value);
}

static int parse_delay(const char *value, uint64_t *delay, struct braid_error *error)
{
	if (braid_parse_duration(value, 0, delay) && *delay <= BRAID_FAULTS_MAX_DELAY)
		return 0;
	/* Zero is the same in any unit. */
	if (braid_parse_number(value, delay) && !*delay)
		return 0;
	return braid_fail(
		error, -EINVAL,
		"fault \"delay\" cannot be \"%s\": give a time of up to %llus with its unit (ns, us, ms or s), such as 200us",
		value, BRAID_FAULTS_MAX_DELAY / SEC);
}

static int parse_seed(const char *value, uint64_t *seed, struct braid_error *error)
{
	if (braid_parse_number(value, seed))
		return 0;
	return braid_fail(error, -EINVAL,
			  "fault \"seed\" cannot be \"%s\": give a whole number, such as 7", value);
}

static int parse_item(char *item, struct braid_fault_spec *spec, struct braid_error *error)
{
	char *value = strchrnul(item, '=');

	if (*value)
		*value++ = '\0';
	if (braid_is_word(item, "drop"))
		return parse_chance("drop", value, &spec->drop, error);
	if (braid_is_word(item, "dup"))
		return parse_chance("dup", value, &spec->dup, error);
	if (braid_is_word(item, "corrupt"))
		return parse_chance("corrupt", value, &spec->corrupt, error);
	if (braid_is_word(item, "reorder"))
		return parse_chance("reorder", value, &spec->reorder, error);
	if (braid_is_word(item, "delay"))
		return parse_delay(value, &spec->delay, error);
	if (braid_is_word(item, "seed"))
		return parse_seed(value, &spec->seed, error);
	return braid_fail(
		error, -EINVAL,
		"unknown fault \"%s\": choose from drop, dup, corrupt, reorder, delay and seed, as in %s",
		item, EXAMPLE);
}

int braid_faults_parse(const char *text, struct braid_fault_spec *spec, struct braid_error *error)
{
	*spec = (struct braid_fault_spec){ 0 };
	while (*text) {
		size_t length = strcspn(text, ",");
		char item[80];
		int err;

		if (!braid_trim(text, length, item, sizeof(item)))
			return braid_fail(
				error, -EINVAL,
				"fault \"%.40s...\" is too long: part faults with commas, as in %s",
				text, EXAMPLE);
		err = *item ? parse_item(item, spec, error) : 0;
		if (err)
			return err;
		text += length + (text[length] == ',');
	}
	return 0;
}
