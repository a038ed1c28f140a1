// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Tests of util/peer_name.h: a peer's rank, and its name in messages. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <envz.h>

#include "util/peer_name.h"

static const char *get(const char *name, void *environment)
{
	return envz_get(environment, 64, name);
}

static int64_t rank_in(char environment[64])
{
	uint32_t rank;

	return braid_find_rank(get, environment, &rank) ? (int64_t)rank : -1;
}

static void innermost_launcher_gives_the_rank(void **state)
{
	assert_int_equal(rank_in((char[64]){ "RANK=1\0SLURM_PROCID=2\0PMIX_RANK=3" }), 3);
	assert_int_equal(rank_in((char[64]){ "LOCAL_RANK=0\0RANK=1\0SLURM_PROCID=2" }), 1);
	assert_int_equal(rank_in((char[64]){ "PMI_RANK=0" }), 0);
	assert_int_equal(rank_in((char[64]){ "RANK=first" }), -1);
}

static void text_has_what_is_known_and_no_control_character(void **state)
{
	struct braid_process process = { htole32(42), htole32(1), "sixteen-letters\033" };
	char text[BRAID_PEER_TEXT];
	struct braid_sockaddr nic;

	assert_int_equal(braid_parse_sockaddr("127.9.8.7:6", &nic, &(struct braid_error){}), 0);
	assert_string_equal(braid_format_peer(&nic, &process, text),
			    "rank 0 (process 42) on sixteen-letters? at 127.9.8.7:6");
	process = (struct braid_process){ htole32(42), 0, "a" };
	assert_string_equal(braid_format_peer(&nic, &process, text),
			    "process 42 on a at 127.9.8.7:6");
	assert_string_equal(braid_format_peer(&nic, NULL, text), "127.9.8.7:6");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(innermost_launcher_gives_the_rank),
		cmocka_unit_test(text_has_what_is_known_and_no_control_character),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
