// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/mpi/interpose.h"

static const void *library_of(const void *function)
{
	Dl_info info;

	return dladdr(function, &info) ? info.dli_fbase : NULL;
}

void *profiler_or(const char *name, void *own)
{
	const void *mpi = library_of(dlsym(RTLD_NEXT, "PMPI_Get_version"));
	void *next = dlsym(RTLD_NEXT, name);

	return next && library_of(next) != mpi ? next : own;
}
