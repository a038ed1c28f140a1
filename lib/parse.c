// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Nothing here uses ctype.h or strtod(), which follow the locale of the program that loaded us. */
#include "lib/parse.h"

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

/* More than any base for a character that is no digit. */
static unsigned int digit_value(char c)
{
	int letter = lower_case(c);

	if (c >= '0' && c <= '9')
		return c - '0';
	return letter >= 'a' && letter <= 'f' ? letter - 'a' + 10 : UINT8_MAX;
}

bool braid_trim(const char *text, size_t length, char *copy, size_t room)
{
	while (length && strchr(SPACES, text[0])) {
		text++;
		length--;
	}
	while (length && strchr(SPACES, text[length - 1]))
		length--;
	if (length >= room)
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

/* Returns what follows the digits, or NULL if there are none or too many. */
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

/* Takes "2", "2.5" or ".5", and returns what follows, or NULL. */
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

/* In nanoseconds, or zero if there is no such unit. */
static uint64_t time_unit(const char *text)
{
	static const struct {
		const char *name;
		uint64_t length;
	} units[] = {
		{ "ns", 1 },  { "us", USEC }, { "µs", USEC },	   { "ms", MSEC },
		{ "s", SEC }, { "sec", SEC }, { "min", 60 * SEC }, { "h", 3600 * SEC },
	};

	for (size_t i = 0; i < ARRAY_SIZE(units); i++) {
		if (braid_is_word(text, units[i].name))
			return units[i].length;
	}
	return 0;
}

/* In bytes, or zero if there is no such unit. */
static uint64_t size_unit(const char *text)
{
	static const char prefixes[] = "kmgt";
	const char *prefix;

	text = skip_spaces(text);
	if (!*text || braid_is_word(text, "b"))
		return 1;
	prefix = strchr(prefixes, lower_case(*text++));
	if (!prefix ||
	    (*skip_spaces(text) && !braid_is_word(text, "b") && !braid_is_word(text, "ib")))
		return 0;
	return KIB << 10 * (prefix - prefixes);
}

/* False if the unit is zero, or the product too large. */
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
	struct decimal value;

	text = take_decimal(text, &value);
	return text && scale(&value, *skip_spaces(text) ? time_unit(text) : bare_unit, nanoseconds);
}

bool braid_parse_timeout(const char *text, uint32_t *milliseconds)
{
	uint64_t time;

	if (!braid_parse_duration(text, SEC, &time) || time < MSEC ||
	    time / MSEC > (uint64_t)BRAID_MAX_TIMEOUT_MS)
		return false;
	*milliseconds = time / MSEC;
	return true;
}

bool braid_parse_size(const char *text, uint64_t *bytes)
{
	struct decimal value;

	text = take_decimal(text, &value);
	return text && scale(&value, size_unit(text), bytes);
}

bool braid_parse_fraction(const char *text, double *fraction)
{
	struct decimal value;
	double result;

	text = take_decimal(text, &value);
	if (!text)
		return false;
	result = (double)value.whole + (double)value.billionths / BILLION;
	if (braid_is_word(text, "%"))
		result /= 100;
	else if (*skip_spaces(text))
		return false;
	if (result > 1)
		return false;
	*fraction = result;
	return true;
}

bool braid_parse_switch(const char *text, bool *on)
{
	static const char *const words[] = { "0", "1", "no", "yes", "false", "true", "off", "on" };

	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		if (braid_is_word(text, words[i])) {
			*on = i % 2;
			return true;
		}
	}
	return false;
}
