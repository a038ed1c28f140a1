// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * These parsers avoid ctype.h and strtod(), which follow the locale of the program that loaded
 * Braid.
 */
#include "util/parse.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "uapi/braid_admin.h"

#define SPACES " \t\r\n"
#define BILLION 1000000000ULL

struct decimal {
	uint64_t whole;
	uint64_t billionths;
};

static const char *skip_spaces(const char *text)
{
	return text + strspn(text, SPACES);
}

static int lower_case(char c)
{
	return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

/* Returns a hexadecimal digit's value, or more than any base if the character is not a digit. */
static unsigned int digit_value(char c)
{
	int letter = lower_case(c);

	if (c >= '0' && c <= '9')
		return c - '0';
	return letter >= 'a' && letter <= 'f' ? letter - 'a' + 10 : UINT8_MAX;
}

bool braid_trim(const char *text, size_t length, char *copy, size_t size)
{
	while (length && strchr(SPACES, text[0])) {
		text++;
		length--;
	}
	while (length && strchr(SPACES, text[length - 1]))
		length--;
	if (length >= size)
		return false;
	memcpy(copy, text, length);
	copy[length] = '\0';
	return true;
}

bool braid_is_word(const char *text, const char *word)
{
	for (text = skip_spaces(text); *word; text++, word++) {
		if (lower_case(*text) != *word)
			return false;
	}
	return !*skip_spaces(text);
}

/*
 * Whether the length bytes of text are one of the words, which are in lower case and separated by
 * spaces.
 */
static bool is_among(const char *text, size_t length, const char *words)
{
	char copy[16], word[sizeof(copy)];

	if (!braid_trim(text, length, copy, sizeof(copy)))
		return false;
	while (braid_next_item(&words, word, sizeof(word))) {
		if (braid_is_word(copy, word))
			return true;
	}
	return false;
}

static bool is_one_of(const char *text, const char *words)
{
	return is_among(text, strlen(text), words);
}

bool braid_is_none(const char *text)
{
	return is_one_of(text, "none 0 n no false off disable disabled");
}

bool braid_is_any(const char *text)
{
	return is_one_of(text, "any all *");
}

bool braid_is_default(const char *text)
{
	return is_one_of(text, "default auto");
}

bool braid_next_item(const char **list, char *item, size_t size)
{
	const char *start = *list + strspn(*list, SPACES ",");
	size_t length = strcspn(start, SPACES ",");

	/* Spaces may stand around the slash of a subnet. */
	while (length && start[length] && start[length] != ',' &&
	       (start[length - 1] == '/' || *skip_spaces(start + length) == '/')) {
		length += strspn(start + length, SPACES);
		length += strcspn(start + length, SPACES ",");
	}
	if (!braid_trim(start, length, item, size))
		snprintf(item, size, "%.*s...", (int)(size - sizeof("...")), start);
	*list = start + length;
	return length;
}

/*
 * Returns the text that follows the digits, or NULL if there is no digit or the number overflows.
 */
static const char *take_digits(const char *text, unsigned int base, uint64_t *number)
{
	const char *at = text;

	for (*number = 0; digit_value(*at) < base; at++) {
		if (__builtin_mul_overflow(*number, base, number) ||
		    __builtin_add_overflow(*number, digit_value(*at), number))
			return NULL;
	}
	return at == text ? NULL : at;
}

/* Takes "2", "2.5" or ".5", and returns the text that follows, or NULL if there is no number. */
static const char *take_decimal(const char *text, struct decimal *value)
{
	*value = (struct decimal){ 0 };
	text = skip_spaces(text);
	if (*text != '.')
		text = take_digits(text, 10, &value->whole);
	if (!text || *text != '.')
		return text;
	if (digit_value(*++text) >= 10)
		return NULL;
	for (uint64_t weight = BILLION / 10; digit_value(*text) < 10; text++, weight /= 10)
		value->billionths += weight * digit_value(*text);
	return text;
}

bool braid_parse_number(const char *text, uint64_t *number)
{
	uint64_t value;

	text = skip_spaces(text);
	if (text[0] == '0' && lower_case(text[1]) == 'x')
		text = take_digits(text + 2, 16, &value);
	else
		text = take_digits(text, 10, &value);
	if (!text || *skip_spaces(text))
		return false;
	*number = value;
	return true;
}

struct unit {
	const char *names;
	uint64_t size;
};

static const struct unit time_units[] = {
	{ "ns nsec nsecs nanosecond nanoseconds", 1 },
	{ "us \u00b5s \u03bcs usec usecs microsecond microseconds", USEC },
	{ "ms msec msecs millisecond milliseconds", MSEC },
	{ "s sec secs second seconds", SEC },
	{ "m min mins minute minutes", 60 * SEC },
	{ "h hr hrs hour hours", 3600 * SEC },
	{ 0 },
};

static const struct unit size_units[] = {
	{ "b byte bytes", 1 },
	{ "k kb ki kib kilobyte kilobytes", KIB },
	{ "m mb mi mib megabyte megabytes", MIB },
	{ "g gb gi gib gigabyte gigabytes", GIB },
	{ "t tb ti tib terabyte terabytes", KIB *GIB },
	{ 0 },
};

/* Returns zero if there is no such unit. */
static uint64_t find_unit(const struct unit *units, const char *text, size_t length)
{
	while (units->names && !is_among(text, length, units->names))
		units++;
	return units->size;
}

/* Multiplies a value by its unit. Returns false if the unit is zero or the product overflows. */
static bool scale(const struct decimal *value, uint64_t unit, uint64_t *product)
{
	uint64_t part = unit / BILLION * value->billionths +
			unit % BILLION * value->billionths / BILLION;
	uint64_t total;

	if (!unit || __builtin_mul_overflow(value->whole, unit, &total) ||
	    __builtin_add_overflow(total, part, &total))
		return false;
	*product = total;
	return true;
}

bool braid_parse_duration(const char *text, uint64_t bare_unit, uint64_t *nanoseconds)
{
	uint64_t total = 0, last_unit = UINT64_MAX;

	/* Each part has a smaller unit than the one before it, as in "1h 30min". */
	do {
		struct decimal value;
		uint64_t unit, part;
		size_t length;

		text = take_decimal(text, &value);
		if (!text)
			return false;
		length = strcspn(text, "0123456789.");
		unit = find_unit(time_units, text, length);
		if (!*skip_spaces(text) && last_unit == UINT64_MAX)
			unit = bare_unit;
		if (unit >= last_unit || !scale(&value, unit, &part) ||
		    __builtin_add_overflow(total, part, &total))
			return false;
		last_unit = unit;
		text += length;
	} while (*text);
	*nanoseconds = total;
	return true;
}

bool braid_parse_timeout(const char *text, uint32_t *milliseconds)
{
	uint64_t time = (uint64_t)BRAID_DEFAULT_TIMEOUT_MS * MSEC;

	if (!braid_is_default(text) && !braid_parse_duration(text, SEC, &time))
		return false;
	if (time < MSEC || time / MSEC > (uint64_t)BRAID_MAX_TIMEOUT_MS)
		return false;
	*milliseconds = time / MSEC;
	return true;
}

bool braid_parse_size(const char *text, uint64_t *bytes)
{
	struct decimal value;

	text = take_decimal(text, &value);
	return text &&
	       scale(&value, *skip_spaces(text) ? find_unit(size_units, text, strlen(text)) : 1,
		     bytes);
}

bool braid_parse_bool(const char *text, bool *on)
{
	bool yes = is_one_of(text, "1 y yes true on enable enabled");

	if (!yes && !braid_is_none(text))
		return false;
	*on = yes;
	return true;
}

int braid_parse_fraction(const char *text, double *fraction, struct braid_error *error)
{
	struct decimal value;
	const char *unit = take_decimal(text, &value);
	double number = (double)value.whole + (double)value.billionths / BILLION;
	bool bare = unit && !*skip_spaces(unit);

	if (bare && number == 1)
		return braid_fail(
			error, -EINVAL,
			"\"%.80s\" is ambiguous (write 1%% for one in a hundred, or 100%% for all)",
			text);
	if (bare && number < 1)
		*fraction = number;
	else if (unit && is_one_of(unit, "% percent") && number <= 100)
		*fraction = number / 100;
	else if (braid_is_none(text))
		*fraction = 0;
	else
		return braid_fail(
			error, -EINVAL,
			"\"%.80s\" is not a chance from 0%% to 100%% (write it like 1%% or 0.01)",
			text);
	return 0;
}

int braid_parse_file(const char *text, const char **path, struct braid_error *error)
{
	bool on = true;

	if (braid_parse_bool(text, &on) && on)
		return braid_fail(
			error, -EINVAL,
			"\"%.80s\" is ambiguous: this takes the name of a file (write it like ./%.80s or braid.pcap)",
			text, text);
	*path = on ? text : NULL;
	return 0;
}
