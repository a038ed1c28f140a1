// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Validates and executes admin commands, which uapi/braid_admin.h defines. */
#include "nic/core/internal.h"

static const size_t command_sizes[] = {
	[BRAID_ADMIN_CREATE_CQ] = sizeof(struct braid_create_cq),
	[BRAID_ADMIN_DESTROY_CQ] = sizeof(__le64),
	[BRAID_ADMIN_CREATE_QP] = sizeof(struct braid_create_qp),
	[BRAID_ADMIN_DESTROY_QP] = sizeof(__le64),
	[BRAID_ADMIN_REG_MR] = sizeof(struct braid_reg_mr),
	[BRAID_ADMIN_DEREG_MR] = sizeof(__le64),
	[BRAID_ADMIN_READ_PEERS] = sizeof(__le64),
	[BRAID_ADMIN_MODIFY_QP] = sizeof(struct braid_modify_qp),
	[BRAID_ADMIN_CREATE_SRQ] = sizeof(struct braid_create_srq),
	[BRAID_ADMIN_DESTROY_SRQ] = sizeof(__le64),
};

/* Unused bytes must be zero, so that a later version can give them a meaning. */
static bool rest_is_zero(const struct braid_command *command, size_t used)
{
	while (used < sizeof(command->bytes) && !command->bytes[used])
		used++;
	return used == sizeof(command->bytes) && !command->reserved;
}

static void read_counters(struct braid_nic *nic, __le64 *counters)
{
	const struct braid_transport_counters *transport = braid_transport_counters(nic->transport);

#define COPY_COUNTER(name) nic_count(nic, name) = transport->name;
	BRAID_TRANSPORT_COUNTERS(COPY_COUNTER)
#undef COPY_COUNTER
	nic_count(nic, live_regions) = nic->mrs.live;

	for (size_t i = 0; i < BRAID_COUNTER_COUNT; i++)
		counters[i] = htole64(nic->counters[i]);
}

static void read_peers(const struct braid_nic *nic, uint64_t first, struct braid_peer *peers)
{
	struct braid_flow_state flows[BRAID_PEERS_PER_RESPONSE];
	size_t count = braid_transport_flows(nic->transport, first, flows, ARRAY_SIZE(flows));

	for (size_t i = 0; i < count; i++) {
		peers[i] = (struct braid_peer){
			.port = htole16(flows[i].addr.port),
			.paths = nic->config.link->attr.paths,
			.paths_working = flows[i].paths_working,
			.paths_failing = flows[i].paths_failing,
			.round_trip_ns = htole64(flows[i].round_trip),
			.bytes_in_flight = htole64(flows[i].in_flight),
			.bytes_sent = htole64(flows[i].sent.bytes),
			.packets_sent = htole64(flows[i].sent.packets),
			.packets_resent = htole64(flows[i].sent.resends),
		};
		memcpy(peers[i].ip, &flows[i].addr.ip, sizeof(peers[i].ip));
	}
}

static enum braid_status execute(struct braid_nic *nic, const struct braid_command *command,
				 struct braid_response *response)
{
	uint32_t opcode = le32toh(command->opcode);
	enum braid_status status;
	uint32_t number = 0;

	if (opcode >= ARRAY_SIZE(command_sizes) || !rest_is_zero(command, command_sizes[opcode]))
		return BRAID_STATUS_INVALID;

	switch (opcode) {
	case BRAID_ADMIN_IDENTIFY:
		nic_address(nic, 0, 0, &response->address);
		return BRAID_STATUS_OK;
	case BRAID_ADMIN_READ_COUNTERS:
		read_counters(nic, response->counters);
		return BRAID_STATUS_OK;
	case BRAID_ADMIN_CREATE_CQ:
		status = cq_create(nic, &command->create_cq, &number);
		response->handle = htole64(number);
		return status;
	case BRAID_ADMIN_DESTROY_CQ:
		return cq_destroy(nic, le64toh(command->handle));
	case BRAID_ADMIN_CREATE_QP:
		return qp_create(nic, &command->create_qp, &response->address);
	case BRAID_ADMIN_DESTROY_QP:
		return qp_destroy(nic, le64toh(command->handle));
	case BRAID_ADMIN_REG_MR:
		return mr_table_register(&nic->mrs, &command->reg_mr, &response->mr);
	case BRAID_ADMIN_DEREG_MR:
		return mr_table_deregister(&nic->mrs, le64toh(command->handle));
	case BRAID_ADMIN_READ_PEERS:
		read_peers(nic, le64toh(command->first_peer), response->peers);
		return BRAID_STATUS_OK;
	case BRAID_ADMIN_MODIFY_QP:
		return verbs_qp_modify(nic, &command->modify_qp);
	case BRAID_ADMIN_CREATE_SRQ:
		status = srq_create(nic, &command->create_srq, &number);
		response->handle = htole64(number);
		return status;
	case BRAID_ADMIN_DESTROY_SRQ:
		return srq_destroy(nic, le64toh(command->handle));
	default:
		return BRAID_STATUS_INVALID;
	}
}

void braid_nic_admin(struct braid_nic *nic, const struct braid_command *command,
		     struct braid_response *response)
{
	memset(response, 0, sizeof(*response));
	response->status = execute(nic, command, response);
}
