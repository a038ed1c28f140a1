// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Parses the list of faults that FI_BRAID_FAULTS and --faults take. */
#include <errno.h>

#include "util/parse.h"
#include "nic/link/faults.h"

#define EXAMPLE "drop=1%,dup=0.5%,corrupt=0.1%,reorder=5%,delay=200us,seed=7"

static int parse_probability(const char *name, const char *value, double *probability,
			     struct braid_error *error)
{
	struct braid_error cause;

	if (!braid_parse_fraction(value, probability, &cause))
		return 0;
	return braid_fail(error, -EINVAL, "fault \"%s\": %s", name, cause.text);
}

static int parse_delay(const char *value, uint64_t *delay, struct braid_error *error)
{
	if (braid_parse_duration(value, 0, delay) && *delay <= BRAID_FAULTS_MAX_DELAY)
		return 0;
	/* A delay of zero needs no unit. */
	*delay = 0;
	if (braid_is_none(value) || (braid_parse_duration(value, SEC, delay) && !*delay))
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
		return parse_probability("drop", value, &spec->drop, error);
	if (braid_is_word(item, "dup"))
		return parse_probability("dup", value, &spec->dup, error);
	if (braid_is_word(item, "corrupt"))
		return parse_probability("corrupt", value, &spec->corrupt, error);
	if (braid_is_word(item, "reorder"))
		return parse_probability("reorder", value, &spec->reorder, error);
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
	if (braid_is_none(text))
		return 0;
	while (*text) {
		size_t length = strcspn(text, ",;");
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
		text += length + (text[length] != '\0');
	}
	return 0;
}
