// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* A value is in range, reads back as it is printed, and means the same in capitals among spaces. */
#include <stdio.h>
#include <stdlib.h>

#include "util/inet.h"
#include "util/parse.h"
#include "nic/link/faults.h"
#include "nic/link/link.h"
#include "tests/fuzz/settings_readers.h"

/* Whatever is refused is left zero. */
struct meanings {
	uint64_t number, duration, size;
	double fraction;
	bool is_number, is_duration, is_size, is_fraction, is_switch, on;
	bool is_host, is_subnet, is_subnets, is_ports, is_mtu, is_paths, is_faults;
	uint32_t mtu, paths;
	struct braid_subnets subnets;
	struct braid_sockaddr host;
	struct braid_subnet subnet;
	struct braid_ports ports;
	struct braid_fault_spec faults;
};

#define TRY(parse, text, result)                               \
	({                                                     \
		struct braid_error error = { "" };             \
		accepted(parse(text, result, &error), &error); \
	})

static int parse_paths(const char *text, uint32_t *paths, struct braid_error *error)
{
	return braid_parse_paths(text, paths, error);
}

static struct meanings meanings_of(const char *text)
{
	struct meanings m = { 0 };

	m.is_number = braid_parse_number(text, &m.number);
	m.is_duration = braid_parse_duration(text, SEC, &m.duration);
	m.is_size = braid_parse_size(text, &m.size);
	m.is_fraction = TRY(braid_parse_fraction, text, &m.fraction);
	m.is_mtu = TRY(braid_parse_mtu, text, &m.mtu);
	m.is_paths = TRY(parse_paths, text, &m.paths);
	m.is_subnets = TRY(braid_parse_subnets, text, &m.subnets);
	m.is_switch = braid_parse_bool(text, &m.on);
	m.is_host = TRY(braid_parse_sockaddr, text, &m.host);
	m.is_subnet = TRY(braid_parse_subnet, text, &m.subnet);
	m.is_ports = TRY(braid_parse_ports, text, &m.ports);
	m.is_faults = TRY(braid_faults_parse, text, &m.faults);
	return m;
}

static bool is_chance(double value)
{
	return value >= 0 && value <= 1;
}

static void check_number(const char *text, uint64_t number)
{
	uint64_t libc_number;

	errno = 0;
	libc_number = strtoull(text, NULL, strpbrk(text, "xX") ? 16 : 10);
	assert(number == libc_number && !errno);
}

static void check_host(const struct braid_sockaddr *host)
{
	struct sockaddr_storage address;
	char text[BRAID_SOCKADDR_TEXT];
	struct braid_sockaddr again;

	again = meanings_of(braid_format_sockaddr(host, text)).host;
	assert(braid_sockaddr_equal(&again, host));
	braid_sockaddr_to_posix(host, &address);
	braid_sockaddr_from_posix((struct sockaddr *)&address, &again);
	assert(braid_sockaddr_equal(&again, host));
}

static void check_subnet(const struct braid_subnet *subnet)
{
	struct braid_ip outside = subnet->ip;
	unsigned int last = subnet->prefix - 1;

	assert(subnet->prefix <= 8 * sizeof(outside) && braid_subnet_holds(subnet, &subnet->ip));
	if (subnet->prefix) {
		outside.bytes[last / 8] ^= 0x80 >> last % 8;
		assert(!braid_subnet_holds(subnet, &outside));
	}
}

static void check_faults(const struct braid_fault_spec *faults)
{
	assert(is_chance(faults->drop) && is_chance(faults->dup) && is_chance(faults->corrupt) &&
	       is_chance(faults->reorder) && faults->delay <= BRAID_FAULTS_MAX_DELAY);
}

static void check_shouted(const char *text, const struct meanings *a)
{
	struct meanings b;
	char *shouted;

	if (asprintf(&shouted, " %s\t", text) < 0)
		abort();
	for (char *at = shouted; *at; at++)
		*at += *at >= 'a' && *at <= 'z' ? 'A' - 'a' : 0;
	b = meanings_of(shouted);
	free(shouted);

	assert(a->is_number == b.is_number && a->number == b.number);
	assert(a->is_duration == b.is_duration && a->duration == b.duration);
	assert(a->is_size == b.is_size && a->size == b.size);
	assert(a->is_fraction == b.is_fraction && a->fraction == b.fraction);
	assert(a->is_switch == b.is_switch && a->on == b.on);
	assert(a->is_host == b.is_host && (!b.is_host || braid_sockaddr_equal(&a->host, &b.host)));
	assert(a->is_subnet == b.is_subnet && a->subnet.prefix == b.subnet.prefix);
	assert(a->is_mtu == b.is_mtu && a->mtu == b.mtu);
	assert(a->is_paths == b.is_paths && a->paths == b.paths);
	assert(a->is_subnets == b.is_subnets && a->subnets.count == b.subnets.count);
	assert(a->is_ports == b.is_ports && a->ports.first == b.ports.first);
	assert(a->is_faults == b.is_faults && a->faults.delay == b.faults.delay);
}

void read_value(const char *text)
{
	struct meanings meanings = meanings_of(text);

	assert(is_chance(meanings.fraction));
	if (meanings.is_number)
		check_number(text, meanings.number);
	if (meanings.is_host)
		check_host(&meanings.host);
	if (meanings.is_subnet)
		check_subnet(&meanings.subnet);
	if (meanings.is_ports)
		assert(!meanings.ports.first == !meanings.ports.last &&
		       meanings.ports.first <= meanings.ports.last);
	assert(!meanings.mtu || (meanings.mtu >= BRAID_MIN_MTU && meanings.mtu <= BRAID_MAX_MTU));
	assert(!meanings.is_paths || (meanings.paths && meanings.paths <= BRAID_MAX_PATHS));
	/* To the link, an empty list would mean anybody. */
	assert(!meanings.is_subnets || meanings.subnets.count);
	for (size_t i = 0; meanings.is_subnets && i < meanings.subnets.count; i++)
		check_subnet(&meanings.subnets.items[i]);
	if (meanings.is_faults)
		check_faults(&meanings.faults);
	check_shouted(text, &meanings);
}
