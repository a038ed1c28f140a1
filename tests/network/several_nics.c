// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* A test case for a node that has two NICs, both with IPv6 addresses. */
#include <netinet/in.h>
#include <string.h>

#include "tests/harness/message.h"
#include "tests/harness/region.h"

static struct endpoint *open_on(const struct fi_info *nic)
{
	struct fi_info *hints = rma_hints(0);
	struct endpoint *endpoint;
	struct in6_addr ip;

	hints->domain_attr->name = strdup(nic->domain_attr->name);
	endpoint = endpoint_open_with(hints);
	memcpy(&ip, &endpoint->name, sizeof(ip));
	ASSERT(!IN6_IS_ADDR_V4MAPPED(&ip));
	return endpoint;
}

TEST(each_nic_is_a_domain_and_reaches_the_other)
{
	struct fi_info *hints = rma_hints(0), *nics;
	struct endpoint *ends[2];

	ASSERT_OK(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &nics));
	ASSERT(nics->next && !nics->next->next);
	ASSERT(strcmp(nics->domain_attr->name, nics->next->domain_attr->name) != 0);
	ASSERT(!strcmp(nics->fabric_attr->name, nics->next->fabric_attr->name));
	ends[0] = open_on(nics);
	ends[1] = open_on(nics->next);

	for (size_t i = 0; i < 2; i++) {
		struct region region = region_open(ends[!i], LARGE, REMOTE_ACCESS);

		transfer(ends[i], ends[!i], MESSAGE(.size = SMALL, .seed = i));
		transfer(ends[i], ends[!i], MESSAGE(.size = LARGE, .seed = i));
		expect_written(post_write(ends[i], region.target, LARGE, i));
		expect_read(post_read(ends[i], region.target, LARGE), i);
		region_close(&region);
	}
	fi_freeinfo(nics);
	fi_freeinfo(hints);
}
