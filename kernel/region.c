// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Regions: a process's pages, pinned and described to the NIC. */
#include <linux/slab.h>

#include "braid.h"
#include "object.h"
#include "page_table.h"

#define SUPPORTED_ACCESS                                                          \
	(IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_READ | IB_ACCESS_REMOTE_WRITE | \
	 IB_ACCESS_REMOTE_ATOMIC)

struct braid_mr {
	struct ib_mr ib;
	struct braid_object object;
	struct ib_umem *umem;
	struct braid_page_table *table;
};

static u32 nic_access(int access)
{
	return (access & IB_ACCESS_LOCAL_WRITE ? BRAID_ACCESS_LOCAL_WRITE : 0) |
	       (access & IB_ACCESS_REMOTE_READ ? BRAID_ACCESS_REMOTE_READ : 0) |
	       (access & IB_ACCESS_REMOTE_WRITE ? BRAID_ACCESS_REMOTE_WRITE : 0) |
	       (access & IB_ACCESS_REMOTE_ATOMIC ? BRAID_ACCESS_REMOTE_ATOMIC : 0);
}

static void free_region(struct braid_object *object)
{
	struct braid_mr *mr = container_of(object, struct braid_mr, object);

	braid_page_table_free(mr->table);
	ib_umem_release(mr->umem);
	kfree(mr);
}

/* Takes the pinned pages over, unless it returns NULL. */
static struct braid_mr *alloc_region(struct braid_dev *dev, struct ib_umem *umem)
{
	struct braid_mr *mr = kzalloc(sizeof(*mr), GFP_KERNEL_ACCOUNT);

	if (!mr)
		return NULL;
	mr->table = braid_page_table_create(&dev->function.pci->dev, &umem->sgt_append.sgt,
					    ib_umem_num_pages(umem));
	if (!mr->table) {
		kfree(mr);
		return NULL;
	}
	mr->umem = umem;
	mr->object.admin = &dev->admin;
	mr->object.release = free_region;
	return mr;
}

static int start_region(struct braid_mr *mr, struct braid_pd *pd, u64 iova, int access)
{
	struct braid_command command = { .opcode = cpu_to_le32(BRAID_ADMIN_CREATE_REGION) };

	command.create_region = (struct braid_create_region){
		.start = cpu_to_le64(iova),
		.length = cpu_to_le64(mr->umem->length),
		.page_table = cpu_to_le64(mr->table->root),
		.pd = cpu_to_le32(pd->number),
		.access = cpu_to_le32(nic_access(access)),
	};
	return braid_object_create(&mr->object, &command, NULL);
}

struct ib_mr *braid_reg_user_mr(struct ib_pd *ib_pd, u64 start, u64 length, u64 iova, int access,
				BRAID_MR_CALL(udata))
{
	struct braid_abi_region_reply reply;
	struct ib_umem *umem;
	struct braid_mr *mr;
	int err;

	err = braid_read_request(udata, NULL, 0, sizeof(reply));
	if (err)
		return ERR_PTR(err);
	access &= ~IB_ACCESS_OPTIONAL;
	if (access & ~SUPPORTED_ACCESS)
		return ERR_PTR(-EOPNOTSUPP);
	if (!length || length > BRAID_MAX_REGION_SIZE)
		return ERR_PTR(-EINVAL);

	umem = ib_umem_get_va(ib_pd->device, start, length, access);
	if (IS_ERR(umem))
		return ERR_CAST(umem);
	mr = alloc_region(to_dev(ib_pd->device), umem);
	if (!mr) {
		ib_umem_release(umem);
		return ERR_PTR(-ENOMEM);
	}
	err = start_region(mr, to_pd(ib_pd), iova, access);
	if (err)
		return ERR_PTR(err);

	reply.key = mr->object.handle;
	mr->ib.lkey = reply.key & BRAID_KEY_INDEX_MASK;
	mr->ib.rkey = mr->ib.lkey;
	mr->ib.length = length;
	err = ib_copy_to_udata(udata, &reply, sizeof(reply));
	if (err) {
		braid_dereg_mr(&mr->ib, udata);
		return ERR_PTR(err);
	}
	return &mr->ib;
}

/* The key dies here, however long the NIC takes to confirm it. */
int braid_dereg_mr(struct ib_mr *ib_mr, struct ib_udata *udata)
{
	struct braid_mr *mr = container_of(ib_mr, struct braid_mr, ib);

	braid_page_table_clear(mr->table, 0, mr->table->pages);
	braid_object_destroy(&mr->object);
	return 0;
}
