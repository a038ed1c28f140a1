// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Compares Braid's CRC-32C with ISA-L's, at the sizes of a header and of full packets. */
#include <err.h>
#include <isa-l/crc.h>
#include <stdio.h>

#include "benchmarks/median.h"
#include "nic/transport/crc32c.h"
#include "util/system.h"

#define SAMPLES 101
#define CALLS 1000

static uint8_t packet[64 * KIB];

static uint32_t isal_crc32c(const void *data, size_t length)
{
	return ~crc32_iscsi((void *)data, (int)length, UINT32_MAX);
}

/* Each call's input depends on the previous result, so the CPU cannot overlap the calls. */
static uint64_t time_sample(uint32_t (*crc32c)(const void *, size_t), size_t length)
{
	uint64_t start = braid_now();
	uint32_t crc = 0;

	for (int i = 0; i < CALLS; i++)
		crc = crc32c(packet + (crc & 8), length);
	return braid_now() - start;
}

int main(void)
{
	static const size_t lengths[] = { 48, 96, 1400, 8900, 65000 };
	uint64_t seed = 1;

	for (size_t i = 0; i < sizeof(packet); i++)
		packet[i] = (uint8_t)seeded_random(&seed);
	puts("| CRC-32C, bytes | Braid, ns | ISA-L, ns | Speed-up |\n|--:|--:|--:|--:|");
	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		uint64_t ours[SAMPLES], theirs[SAMPLES];

		if (braid_crc32c(packet, lengths[i]) != isal_crc32c(packet, lengths[i]))
			errx(1, "the checksums of %zu bytes differ", lengths[i]);
		for (size_t sample = 0; sample < SAMPLES; sample++) {
			ours[sample] = time_sample(braid_crc32c, lengths[i]);
			theirs[sample] = time_sample(isal_crc32c, lengths[i]);
		}
		printf("| %zu | %.1f | %.1f | %.2f |\n", lengths[i], median(ours, SAMPLES) / CALLS,
		       median(theirs, SAMPLES) / CALLS,
		       median(theirs, SAMPLES) / median(ours, SAMPLES));
	}
	return 0;
}
