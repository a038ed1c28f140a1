// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * UCX skips a device unless stat() and access() find it in /dev/infiniband, and has no setting for
 * that. Only root could make the node. Preloading those calls would affect every process of a job,
 * so they are replaced in the global offset table of UCX's one module, for which /dev/null then
 * stands in for the node.
 */
#include "provider/verbs/front/ucx.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/base.h"

#define NODE_DIRECTORY "/dev/infiniband/"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const char *_Atomic node_name;

static const char *substitute(const char *path)
{
	bool is_node = !strncmp(path, NODE_DIRECTORY, strlen(NODE_DIRECTORY)) &&
		       !strcmp(path + strlen(NODE_DIRECTORY), node_name);

	return is_node ? "/dev/null" : path;
}

static int replaced_access(const char *path, int mode)
{
	return access(substitute(path), mode);
}

static int replaced_stat(const char *path, struct stat *status)
{
	return stat(substitute(path), status);
}

/* This is stat() in a module that was built with glibc before 2.33. */
static int replaced_xstat(int version, const char *path, struct stat *status)
{
	return replaced_stat(path, status);
}

static void *replacement_for(const char *symbol)
{
	if (!strcmp(symbol, "access"))
		return replaced_access;
	if (!strcmp(symbol, "stat") || !strcmp(symbol, "stat64"))
		return replaced_stat;
	if (!strcmp(symbol, "__xstat") || !strcmp(symbol, "__xstat64"))
		return replaced_xstat;
	return NULL;
}

static const Elf64_Phdr *find_segment(const struct dl_phdr_info *module, uint32_t type)
{
	for (int i = 0; i < module->dlpi_phnum; i++) {
		if (module->dlpi_phdr[i].p_type == type)
			return &module->dlpi_phdr[i];
	}
	return NULL;
}

/* The loader has made each whole page of the RELRO segment read-only. */
static void write_slot(const struct dl_phdr_info *module, uintptr_t offset, void *function)
{
	const Elf64_Phdr *relro = find_segment(module, PT_GNU_RELRO);
	uintptr_t size = getpagesize(), page = offset & -size;
	void **slot = (void **)(module->dlpi_addr + offset);
	void *start = (void *)(module->dlpi_addr + page);
	bool read_only = relro && page >= (relro->p_vaddr & -size) &&
			 page + size <= relro->p_vaddr + relro->p_memsz;

	if (*slot == function)
		return;
	if (read_only && mprotect(start, size, PROT_READ | PROT_WRITE)) {
		fprintf(stderr, "braid: UCX will not see %s, because %s cannot be adjusted: %m\n",
			node_name, module->dlpi_name);
		return;
	}
	__atomic_store_n(slot, function, __ATOMIC_RELEASE);
	if (read_only)
		mprotect(start, size, PROT_READ);
}

/* The loader has relocated the addresses among these values. */
static uintptr_t dynamic_value(const struct link_map *map, Elf64_Sxword tag)
{
	const Elf64_Dyn *entry = map->l_ld;

	while (entry->d_tag != DT_NULL && entry->d_tag != tag)
		entry++;
	return entry->d_tag == tag ? entry->d_un.d_val : 0;
}

static void replace_calls(const struct dl_phdr_info *module, const struct link_map *map,
			  Elf64_Sxword table_tag, Elf64_Sxword size_tag)
{
	const Elf64_Rela *table = (const Elf64_Rela *)dynamic_value(map, table_tag);
	const Elf64_Sym *symbols = (const Elf64_Sym *)dynamic_value(map, DT_SYMTAB);
	const char *names = (const char *)dynamic_value(map, DT_STRTAB);
	size_t count = table && symbols && names ? dynamic_value(map, size_tag) / sizeof(*table) :
						   0;

	for (size_t i = 0; i < count; i++) {
		void *function =
			replacement_for(names + symbols[ELF64_R_SYM(table[i].r_info)].st_name);

		if (function)
			write_slot(module, table[i].r_offset, function);
	}
}

static int visit_module(struct dl_phdr_info *module, size_t size, void *argument)
{
	const struct link_map *map = argument;

	if (module->dlpi_addr != map->l_addr)
		return 0;
	replace_calls(module, map, DT_JMPREL, DT_PLTRELSZ);
	/* A module that was built with -fno-plt has its calls in this table. */
	replace_calls(module, map, DT_RELA, DT_RELASZ);
	return 1;
}

void ucx_supply_device_node(const void *caller, const char *name)
{
	Dl_info info;
	void *map;

	if (!dladdr1(caller, &info, &map, RTLD_DL_LINKMAP))
		return;
	pthread_mutex_lock(&lock);
	node_name = name;
	dl_iterate_phdr(visit_module, map);
	pthread_mutex_unlock(&lock);
}
