// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Opens each device as NCCL does, by dlopen() of the given name and dlvsym() on that handle. */
#include <dlfcn.h>
#include <err.h>
#include <infiniband/verbs.h>
#include <stdio.h>

#define CALL(name) ((__typeof__(name) *)dlvsym(library, #name, "IBVERBS_1.1"))

int main(int argc, char **argv)
{
	void *library = argc == 2 ? dlopen(argv[1], RTLD_NOW) : NULL;
	struct ibv_device **devices;

	if (!library)
		errx(2, "usage: by_dlopen LIBRARY");
	devices = CALL(ibv_get_device_list)(NULL);
	for (int i = 0; devices && devices[i]; i++) {
		struct ibv_context *context = CALL(ibv_open_device)(devices[i]);
		union ibv_gid gid;

		if (!context || CALL(ibv_query_gid)(context, 1, 0, &gid) ||
		    CALL(ibv_close_device)(context))
			err(1, "%s", devices[i]->name);
		puts(devices[i]->name);
	}
	if (devices)
		CALL(ibv_free_device_list)(devices);
	return dlclose(library);
}
