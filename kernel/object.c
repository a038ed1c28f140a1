// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <linux/sched.h>
#include <linux/slab.h>

#include "braid.h"
#include "object.h"

/* A create command is on the heap, because it outlives a caller that is killed. */
struct create_cmd {
	struct braid_admin_cmd cmd;
	struct braid_response response;
	struct braid_object *object;
};

static int charge(struct braid_object *object, const struct braid_command *command)
{
	struct braid_dev *dev = container_of(object->admin, struct braid_dev, admin);
	u32 opcode = le32_to_cpu(command->opcode);
	enum braid_resource resource = BRAID_RES_MR;

	if (opcode == BRAID_ADMIN_CREATE_CQ)
		resource = BRAID_RES_CQ;
	else if (opcode == BRAID_ADMIN_CREATE_QP)
		resource = BRAID_RES_QP;
	else if (opcode == BRAID_ADMIN_CREATE_SRQ)
		resource = BRAID_RES_SRQ;
	return braid_quota_charge(&dev->quotas, resource, &object->usage);
}

static void uncharge_and_release(struct braid_object *object)
{
	braid_quota_uncharge(object->usage);
	object->release(object);
}

static void destroy_done(struct braid_admin_cmd *cmd)
{
	struct braid_object *object = container_of(cmd, struct braid_object, destroy);

	if (cmd->state == BRAID_CMD_FLUSHED || cmd->status == BRAID_STATUS_OK) {
		uncharge_and_release(object);
		return;
	}
	/*
	 * The NIC may refuse once to destroy a CQ or SRQ, as busy, if a killed caller abandoned
	 * the creation of a QP on it. The QP's destroy command has been queued by now, so a retry
	 * succeeds. Any other refusal is fatal, and the reposted command then stays queued until a
	 * reset flushes it.
	 */
	if (cmd->status != BRAID_STATUS_BUSY || object->was_busy)
		braid_admin_fatal(object->admin, "it refused to destroy an object");
	object->was_busy = true;
	braid_admin_post(object->admin, cmd);
}

static void prepare_destroy(struct braid_object *object, enum braid_admin_opcode opcode, u64 handle)
{
	object->handle = handle;
	object->destroy.command.opcode = cpu_to_le32(opcode);
	object->destroy.command.handle = cpu_to_le64(handle);
	object->destroy.done = destroy_done;
}

/* Frees the create command. If the command failed, this also releases the object. */
static int finish_create(struct create_cmd *create)
{
	const struct braid_admin_cmd *cmd = &create->cmd;
	const struct braid_response *response = &create->response;
	struct braid_object *object = create->object;
	u32 opcode = le32_to_cpu(cmd->command.opcode);
	int err = cmd->state == BRAID_CMD_FLUSHED ? -EIO : braid_admin_cmd_errno(cmd);

	if (err)
		uncharge_and_release(object);
	else if (opcode == BRAID_ADMIN_CREATE_CQ)
		prepare_destroy(object, BRAID_ADMIN_DESTROY_CQ, le64_to_cpu(response->handle));
	else if (opcode == BRAID_ADMIN_CREATE_QP)
		prepare_destroy(object, BRAID_ADMIN_DESTROY_QP, le16_to_cpu(response->address.qp));
	else if (opcode == BRAID_ADMIN_CREATE_SRQ)
		prepare_destroy(object, BRAID_ADMIN_DESTROY_SRQ, le64_to_cpu(response->handle));
	else
		prepare_destroy(object, BRAID_ADMIN_DEREG_MR, le64_to_cpu(response->mr.key));
	kfree(create);
	return err;
}

/* The creator was killed or the NIC died, so destroy the object if the NIC did create it. */
static void abandoned_create_done(struct braid_admin_cmd *cmd)
{
	struct create_cmd *create = container_of(cmd, struct create_cmd, cmd);
	struct braid_object *object = create->object;

	if (!finish_create(create))
		braid_object_destroy_async(object);
}

int braid_object_create(struct braid_object *object, const struct braid_command *command,
			struct braid_object_info *info)
{
	struct create_cmd *create = kzalloc(sizeof(*create), GFP_KERNEL);
	int err = create ? charge(object, command) : -ENOMEM;

	if (err) {
		kfree(create);
		object->release(object);
		return err;
	}
	object->owner = current->mm;
	create->object = object;
	create->cmd.command = *command;
	create->cmd.response = &create->response;
	err = braid_admin_exec(object->admin, &create->cmd, abandoned_create_done);
	if (err)
		return err;
	if (info)
		*info = (struct braid_object_info){
			.address = create->response.address,
			.verbs_key = le32_to_cpu(create->response.mr.verbs_key),
		};
	return finish_create(create);
}

void braid_object_destroy_async(struct braid_object *object)
{
	braid_admin_post(object->admin, &object->destroy);
}

void braid_object_destroy(struct braid_object *object)
{
	/*
	 * A task that exits or execs drops its mm before it closes its files, so it does not wait.
	 */
	bool by_owner = current->mm == object->owner;
	struct braid_admin *admin = object->admin;

	braid_object_destroy_async(object);
	if (by_owner)
		braid_admin_drain(admin);
}
