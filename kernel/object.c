// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <linux/sched.h>
#include <linux/slab.h>

#include "braid.h"
#include "object.h"

/* On the heap, since it outlives a caller who is killed. */
struct creation {
	struct braid_request request;
	struct braid_response response;
	struct braid_object *object;
};

static int charge(struct braid_object *object, const struct braid_command *command)
{
	struct braid_dev *dev = container_of(object->admin, struct braid_dev, admin);
	u32 opcode = le32_to_cpu(command->opcode);
	enum braid_kind kind = BRAID_KIND_REGION;

	if (opcode == BRAID_ADMIN_CREATE_CQ)
		kind = BRAID_KIND_CQ;
	else if (opcode == BRAID_ADMIN_CREATE_QP)
		kind = BRAID_KIND_QP;
	return braid_quota_charge(&dev->quotas, kind, &object->holding);
}

static void refund_and_release(struct braid_object *object)
{
	braid_quota_refund(object->holding);
	object->release(object);
}

static void destroyed(struct braid_request *request)
{
	struct braid_object *object = container_of(request, struct braid_object, destroy);

	if (request->state == BRAID_REQUEST_VOID || request->status == BRAID_STATUS_OK) {
		refund_and_release(object);
		return;
	}
	/*
	 * A completion queue is busy once if a queue pair's creation was abandoned;
	 * that one's destroy command is in the queue by now. Any other refusal
	 * leaves the request to wait for a reset.
	 */
	if (request->status != BRAID_STATUS_BUSY || object->was_busy)
		braid_admin_give_up(object->admin, "it refused to destroy an object");
	object->was_busy = true;
	braid_admin_post(object->admin, request);
}

static void prepare_destroy(struct braid_object *object, enum braid_admin_opcode opcode, u64 handle)
{
	object->handle = handle;
	object->destroy.command.opcode = cpu_to_le32(opcode);
	object->destroy.command.handle = cpu_to_le64(handle);
	object->destroy.done = destroyed;
}

/* Frees the creation, and the object too unless the NIC has made it. */
static int conclude(struct creation *creation)
{
	const struct braid_request *request = &creation->request;
	const struct braid_response *response = &creation->response;
	struct braid_object *object = creation->object;
	u32 opcode = le32_to_cpu(request->command.opcode);
	int err = request->state == BRAID_REQUEST_VOID ? -EIO : braid_request_error(request);

	if (err)
		refund_and_release(object);
	else if (opcode == BRAID_ADMIN_CREATE_CQ)
		prepare_destroy(object, BRAID_ADMIN_DESTROY_CQ, le64_to_cpu(response->handle));
	else if (opcode == BRAID_ADMIN_CREATE_QP)
		prepare_destroy(object, BRAID_ADMIN_DESTROY_QP, le16_to_cpu(response->address.qp));
	else
		prepare_destroy(object, BRAID_ADMIN_DESTROY_REGION, le64_to_cpu(response->handle));
	kfree(creation);
	return err;
}

static void undo_abandoned(struct braid_request *request)
{
	struct creation *creation = container_of(request, struct creation, request);
	struct braid_object *object = creation->object;

	if (!conclude(creation))
		braid_object_abandon(object);
}

int braid_object_create(struct braid_object *object, const struct braid_command *command,
			struct braid_address *address)
{
	struct creation *creation = kzalloc(sizeof(*creation), GFP_KERNEL);
	int err = creation ? charge(object, command) : -ENOMEM;

	if (err) {
		kfree(creation);
		object->release(object);
		return err;
	}
	object->owner = current->mm;
	creation->object = object;
	creation->request.command = *command;
	creation->request.response = &creation->response;
	err = braid_admin_run(object->admin, &creation->request, undo_abandoned);
	if (err)
		return err;
	if (address)
		*address = creation->response.address;
	return conclude(creation);
}

void braid_object_abandon(struct braid_object *object)
{
	braid_admin_post(object->admin, &object->destroy);
}

void braid_object_destroy(struct braid_object *object)
{
	/* A task that exits or execs has left its address space before it closes its files. */
	bool by_owner = current->mm == object->owner;
	struct braid_admin *admin = object->admin;

	braid_object_abandon(object);
	if (by_owner)
		braid_admin_settle(admin);
}
