// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "util/peer_name.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "util/parse.h"

/* Hosts of one cluster differ at the end of their names, so less of the start is kept. */
#define KEPT_START 6
#define BLANKS " \t\r\n"

bool braid_find_rank(const char *(*get)(const char *name, void *environment), void *environment,
		     uint32_t *rank)
{
	/* torchrun sets LOCAL_RANK, and may itself have been started by mpirun or srun. */
	const char *const names[] = { get("LOCAL_RANK", environment) ? "RANK" : "PMIX_RANK",
				      "PMIX_RANK", "PMI_RANK", "SLURM_PROCID", "RANK" };
	uint64_t number;

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		const char *value = get(names[i], environment);

		if (value && braid_parse_number(value, &number) && number < UINT32_MAX) {
			*rank = number;
			return true;
		}
	}
	return false;
}

static const char *get_own(const char *name, void *environment)
{
	return getenv(name);
}

void braid_identify_self(struct braid_process *process)
{
	const size_t room = sizeof(process->host), kept_end = room - KEPT_START - 1;
	char host[HOST_NAME_MAX + 1] = "";
	uint32_t rank;
	size_t length;

	*process = (struct braid_process){ .pid = htole32(getpid()) };
	if (braid_find_rank(get_own, NULL, &rank))
		process->rank_plus_one = htole32(rank + 1);
	gethostname(host, sizeof(host) - 1);
	length = strcspn(host, ".");
	memcpy(process->host, host, min_u64(length, room));
	if (length > room) {
		process->host[KEPT_START] = '~';
		memcpy(process->host + KEPT_START + 1, host + length - kept_end, kept_end);
	}
}

/* The text comes from a peer or a file, and must not send control sequences to a terminal. */
static void copy_printable(char text[BRAID_HOST_TEXT], const char *name, size_t length)
{
	length = min_u64(length, BRAID_HOST_TEXT - 1);
	for (size_t i = 0; i < length; i++)
		text[i] = isascii(name[i]) && isgraph(name[i]) ? name[i] : '?';
	text[length] = '\0';
}

static bool is_loopback(const char *address)
{
	return !strcmp(address, "127.0.0.1") || !strcmp(address, "::1");
}

/* The resolver is not used, because it may wait for a name server while the caller holds a lock. */
static void search_hosts_file(const struct braid_ip *ip, char text[BRAID_HOST_TEXT])
{
	char wanted[BRAID_SOCKADDR_TEXT], *line = NULL;
	FILE *hosts = fopen("/etc/hosts", "re");
	size_t size = 0;

	braid_format_sockaddr(&(struct braid_sockaddr){ .ip = *ip }, wanted);
	/* Every host may give its own name to the loopback address, which then names no peer. */
	while (hosts && !is_loopback(wanted) && !*text && getline(&line, &size, hosts) > 0) {
		char *rest, *address = strtok_r(line, BLANKS, &rest);
		const char *name = address ? strtok_r(NULL, BLANKS, &rest) : NULL;

		if (name && !strcasecmp(address, wanted) && !strstr(name, "localhost"))
			copy_printable(text, name, strcspn(name, ".#"));
	}
	free(line);
	if (hosts)
		fclose(hosts);
}

const char *braid_format_host(const struct braid_ip *ip, const struct braid_process *process,
			      char text[BRAID_HOST_TEXT])
{
	*text = '\0';
	if (process && *process->host)
		copy_printable(text, process->host, strnlen(process->host, sizeof(process->host)));
	else
		search_hosts_file(ip, text);
	return text;
}

const char *braid_format_peer(const struct braid_sockaddr *nic, const struct braid_process *process,
			      char text[BRAID_PEER_TEXT])
{
	char host[BRAID_HOST_TEXT], address[BRAID_SOCKADDR_TEXT], who[44] = "";

	braid_format_host(&nic->ip, process, host);
	if (process && process->rank_plus_one)
		snprintf(who, sizeof(who), "rank %u (process %u) on ",
			 le32toh(process->rank_plus_one) - 1, le32toh(process->pid));
	else if (process && process->pid)
		snprintf(who, sizeof(who), "process %u on ", le32toh(process->pid));
	snprintf(text, BRAID_PEER_TEXT, "%s%s%s%s", who, host, *host ? " at " : "",
		 braid_format_sockaddr(nic, address));
	return text;
}
