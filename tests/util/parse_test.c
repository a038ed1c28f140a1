// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Tests of util/parse.h: settings are accepted as people type them, and bad ones are rejected. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "util/parse.h"

static uint64_t number(const char *text)
{
	uint64_t value = 0;

	assert_true(braid_parse_number(text, &value));
	return value;
}

static uint64_t duration(const char *text, uint64_t bare_unit)
{
	uint64_t value = 0;

	assert_true(braid_parse_duration(text, bare_unit, &value));
	return value;
}

static uint64_t millionths(const char *text)
{
	double value = -1;

	assert_int_equal(braid_parse_fraction(text, &value, &(struct braid_error){ 0 }), 0);
	return (uint64_t)(value * 1e9 + 1) / 1000;
}

static void numbers_are_decimal_or_hexadecimal(void **state)
{
	assert_int_equal(number("0"), 0);
	assert_int_equal(number(" 42\t"), 42);
	assert_int_equal(number("010"), 10);
	assert_int_equal(number("0XfF"), 255);
	assert_int_equal(number("18446744073709551615"), UINT64_MAX);
}

static void bad_number_is_refused_and_changes_nothing(void **state)
{
	static const char *const bad[] = { "",
					   " ",
					   "-1",
					   "1.5",
					   "1 2",
					   "7a",
					   "0x",
					   "18446744073709551616",
					   "0x10000000000000000" };
	uint64_t value = 5;

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_false(braid_parse_number(bad[i], &value));
	assert_int_equal(value, 5);
}

static void durations_are_taken_as_people_type_them(void **state)
{
	assert_int_equal(duration("7ns", 0), 7);
	assert_int_equal(duration("200us", 0), 200 * USEC);
	assert_int_equal(duration("200µs", 0), 200 * USEC);
	assert_int_equal(duration(".25 MS", 0), 250 * USEC);
	assert_int_equal(duration(" 1.5 s ", 0), 1500 * MSEC);
	assert_int_equal(duration("2MIN", 0), 120 * SEC);
	assert_int_equal(duration("200\u03bcs", 0), 200 * USEC);
	assert_int_equal(duration("5m", 0), 300 * SEC);
	assert_int_equal(duration("30 seconds", 0), 30 * SEC);
	assert_int_equal(duration("1 Hour", 0), 3600 * SEC);
	assert_int_equal(duration("1m30s", 0), 90 * SEC);
	assert_int_equal(duration("1 hr 2 mins 3 secs ", 0), 3723 * SEC);
	assert_int_equal(duration("0.1h", 0), 360 * SEC);
	assert_int_equal(duration("1.0000000019999999999999s", 0), SEC + 1);
}

static void bare_duration_needs_a_default_unit(void **state)
{
	uint64_t value;

	assert_int_equal(duration("2.5", SEC), 2500 * MSEC);
	assert_int_equal(duration("3ms", SEC), 3 * MSEC);
	assert_false(braid_parse_duration("2.5", 0, &value));
}

static void bad_duration_is_refused(void **state)
{
	static const char *const bad[] = {
		"",	  "s",	  ".s",	   "1,5s",	   "-1s",
		"1 days", "1ss",  "1s 2",  "18446744074s", "18446744073.8s",
		"10:00",  "1m30", "1s 1m", "1 2s"
	};
	uint64_t value;

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_false(braid_parse_duration(bad[i], SEC, &value));
}

static uint64_t size(const char *text)
{
	uint64_t value = 0;

	assert_true(braid_parse_size(text, &value));
	return value;
}

static void sizes_are_taken_as_people_type_them(void **state)
{
	assert_int_equal(size("0"), 0);
	assert_int_equal(size("100 B"), 100);
	assert_int_equal(size("64k"), 64 * KIB);
	assert_int_equal(size(" 256 MiB "), 256 * MIB);
	assert_int_equal(size("2Gi"), 2 * GIB);
	assert_int_equal(size("1400 bytes"), 1400);
	assert_int_equal(size("1.5GB"), 1536 * MIB);
}

static void bad_size_is_refused(void **state)
{
	static const char *const bad[] = { "", "M", "-1", "1x", "1 kk", "1Mi B", "16777216T" };
	uint64_t value;

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_false(braid_parse_size(bad[i], &value));
}

static void fraction_is_a_percentage_or_a_decimal(void **state)
{
	assert_int_equal(millionths("0.5%"), 5000);
	assert_int_equal(millionths("0.005"), 5000);
	assert_int_equal(millionths(" 100 % "), 1000000);
	assert_int_equal(millionths("2 percent"), 20000);
	assert_int_equal(millionths("off"), 0);
	assert_int_equal(millionths("0"), 0);
}

static void fraction_outside_zero_to_one_is_refused(void **state)
{
	static const char *const bad[] = { "", "%", "5", "100.1%", "-1%", "1%%", "nan", "0,5" };
	double value;

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_int_equal(braid_parse_fraction(bad[i], &value, &(struct braid_error){ 0 }),
				 -EINVAL);
}

static void bare_one_is_refused_with_both_of_its_meanings(void **state)
{
	static const char *const ones[] = { "1", " 1.0 ", "01" };
	struct braid_error error;
	double value;

	for (size_t i = 0; i < ARRAY_SIZE(ones); i++) {
		assert_int_equal(braid_parse_fraction(ones[i], &value, &error), -EINVAL);
		assert_true(strstr(error.text, " 1%") && strstr(error.text, " 100%"));
	}
}

static void word_for_on_or_off_names_no_file(void **state)
{
	struct braid_error error;
	const char *path = "";

	assert_int_equal(braid_parse_file("None", &path, &error), 0);
	assert_null(path);
	assert_int_equal(braid_parse_file("./none", &path, &error), 0);
	assert_string_equal(path, "./none");
	assert_int_equal(braid_parse_file("1", &path, &error), -EINVAL);
	assert_non_null(strstr(error.text, "./1"));
}

static void list_is_separated_by_commas_or_spaces(void **state)
{
	static const char *const items[] = { "a", "b", "c / 8", "d/ 9", "toolon..." };
	const char *list = " a,, b\tc / 8 d/ 9 ,toolongtofit, ";
	char item[10];

	for (size_t i = 0; i < ARRAY_SIZE(items); i++) {
		assert_true(braid_next_item(&list, item, sizeof(item)));
		assert_string_equal(item, items[i]);
	}
	assert_false(braid_next_item(&list, item, sizeof(item)));
}

static void boolean_takes_the_usual_words_in_any_case(void **state)
{
	static const char *const ons[] = { "1", "Yes", " TRUE ", "on", "enabled" };
	static const char *const offs[] = { "0", "NO", "false", " oFF", "none" };
	bool on = false;

	for (size_t i = 0; i < ARRAY_SIZE(ons); i++) {
		assert_true(braid_parse_bool(ons[i], &on) && on);
		assert_true(braid_parse_bool(offs[i], &on) && !on);
	}
	assert_false(braid_parse_bool("", &on));
	assert_false(braid_parse_bool("only", &on));
}

static void trim_never_overruns_its_copy(void **state)
{
	char copy[4];

	assert_true(braid_trim("  a b ,c", 6, copy, sizeof(copy)));
	assert_string_equal(copy, "a b");
	assert_true(braid_trim("  ", 2, copy, sizeof(copy)));
	assert_string_equal(copy, "");
	assert_false(braid_trim("abcd", 4, copy, sizeof(copy)));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(numbers_are_decimal_or_hexadecimal),
		cmocka_unit_test(bad_number_is_refused_and_changes_nothing),
		cmocka_unit_test(durations_are_taken_as_people_type_them),
		cmocka_unit_test(bare_duration_needs_a_default_unit),
		cmocka_unit_test(bad_duration_is_refused),
		cmocka_unit_test(sizes_are_taken_as_people_type_them),
		cmocka_unit_test(bad_size_is_refused),
		cmocka_unit_test(fraction_is_a_percentage_or_a_decimal),
		cmocka_unit_test(fraction_outside_zero_to_one_is_refused),
		cmocka_unit_test(bare_one_is_refused_with_both_of_its_meanings),
		cmocka_unit_test(word_for_on_or_off_names_no_file),
		cmocka_unit_test(list_is_separated_by_commas_or_spaces),
		cmocka_unit_test(boolean_takes_the_usual_words_in_any_case),
		cmocka_unit_test(trim_never_overruns_its_copy),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
