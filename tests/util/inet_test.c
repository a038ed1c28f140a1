// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Tests of util/inet.h: parsing, printing and classifying IP addresses and subnets. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>

#include "util/inet.h"

static struct braid_sockaddr host(const char *text)
{
	struct braid_error error;
	struct braid_sockaddr parsed;

	assert_int_equal(braid_parse_sockaddr(text, &parsed, &error), 0);
	return parsed;
}

static bool holds(const char *subnet_text, const char *ip)
{
	struct braid_sockaddr candidate = host(ip);
	struct braid_subnet subnet;
	struct braid_error error;

	assert_int_equal(braid_parse_subnet(subnet_text, &subnet, &error), 0);
	return braid_subnet_holds(&subnet, &candidate.ip);
}

static bool is_unicast(const char *ip)
{
	struct braid_sockaddr candidate = host(ip);

	return braid_is_unicast(&candidate.ip);
}

static void sockaddr_is_printed_as_it_is_parsed(void **state)
{
	static const char *const cases[][2] = {
		{ "10.0.0.1", "10.0.0.1" },
		{ " 10.0.0.1 : 4791 ", "10.0.0.1:4791" },
		{ "::ffff:10.0.0.1", "10.0.0.1" },
		{ "FD00::1:80", "fd00::1:80" },
		{ "[::1]", "::1" },
		{ "[ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff]:65535",
		  "[ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff]:65535" },
	};
	char text[BRAID_SOCKADDR_TEXT];

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct braid_sockaddr parsed = host(cases[i][0]);

		assert_string_equal(braid_format_sockaddr(&parsed, text), cases[i][1]);
	}
}

static void bad_sockaddr_is_quoted_in_the_error(void **state)
{
	static const char *const bad[] = { "",		"node0",   "10.0.0",
					   "10.0.0.1:", ":80",	   "10.0.0.1:65536",
					   "[::1",	"[::1]80", "[10.0.0.1]:80",
					   "10.0.0.1/8" };
	struct braid_error error;
	struct braid_sockaddr parsed;

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		assert_int_equal(braid_parse_sockaddr(bad[i], &parsed, &error), -EINVAL);
		assert_non_null(strstr(error.text, bad[i]));
	}
}

static void subnet_holds_exactly_its_addresses(void **state)
{
	assert_false(holds("10.0.16.0/20", "10.0.15.255"));
	assert_true(holds("10.0.16.0/20", "10.0.16.0"));
	assert_true(holds("10.0.17.9 / 20", "10.0.31.255"));
	assert_false(holds("10.0.16.0/20", "10.0.32.0"));
	assert_true(holds("10.0.0.1", "10.0.0.1"));
	assert_false(holds("10.0.0.1", "10.0.0.0"));
	assert_true(holds("fd00::/63", "fd00:0:0:1::5"));
	assert_false(holds("fd00::/63", "fd00:0:0:2::5"));
	assert_true(holds("0.0.0.0/0", "192.0.2.1"));
	assert_false(holds("0.0.0.0/0", "::1"));
}

static void bad_subnet_is_quoted_in_the_error(void **state)
{
	static const char *const bad[] = {
		"",	  "eth0",	  "/8",		"10.0.0.0/", "10.0.0.0/33",
		"::/129", "10.0.0.0/8/8", "10.0.0.1:80"
	};
	struct braid_subnet subnet;
	struct braid_error error;

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		assert_int_equal(braid_parse_subnet(bad[i], &subnet, &error), -EINVAL);
		assert_non_null(strstr(error.text, bad[i]));
	}
}

static void wildcard_and_multicast_are_not_unicast(void **state)
{
	assert_true(is_unicast("127.0.0.1") && is_unicast("240.0.0.1") && is_unicast("::1"));
	assert_false(is_unicast("0.0.0.0") || is_unicast("::"));
	assert_false(is_unicast("224.0.0.1") || is_unicast("ff02::1"));
	assert_false(is_unicast("255.255.255.255"));
}

static void sockaddr_survives_conversion_to_posix_and_back(void **state)
{
	struct braid_sockaddr four = host("10.1.2.3:258"), six = host("[fd00::7]:513"), back;
	struct sockaddr_storage address;

	braid_sockaddr_to_posix(&four, &address);
	assert_int_equal(address.ss_family, AF_INET);
	assert_true(braid_sockaddr_from_posix((struct sockaddr *)&address, &back));
	assert_true(braid_sockaddr_equal(&back, &four));

	braid_sockaddr_to_posix(&six, &address);
	assert_int_equal(address.ss_family, AF_INET6);
	assert_true(braid_sockaddr_from_posix((struct sockaddr *)&address, &back));
	assert_true(braid_sockaddr_equal(&back, &six));

	address.ss_family = AF_UNIX;
	assert_false(braid_sockaddr_from_posix((struct sockaddr *)&address, &back));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sockaddr_is_printed_as_it_is_parsed),
		cmocka_unit_test(bad_sockaddr_is_quoted_in_the_error),
		cmocka_unit_test(subnet_holds_exactly_its_addresses),
		cmocka_unit_test(bad_subnet_is_quoted_in_the_error),
		cmocka_unit_test(wildcard_and_multicast_are_not_unicast),
		cmocka_unit_test(sockaddr_survives_conversion_to_posix_and_back),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
