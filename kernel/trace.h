/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Tracepoints for admin commands and MRs. They record an MR's index, but never its secret key. */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM braid

#if !defined(BRAID_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define BRAID_TRACE_H

#include <linux/pci.h>
#include <linux/tracepoint.h>

#include "admin.h"

/* clang-format off */

DECLARE_EVENT_CLASS(braid_admin_cmd,
	TP_PROTO(const struct braid_admin *admin, const struct braid_admin_cmd *cmd),
	TP_ARGS(admin, cmd),
	TP_STRUCT__entry(
		__field(u16, function)
		__field(u64, serial)
		__field(u32, opcode)
		__field(u8, status)
	),
	TP_fast_assign(
		__entry->function = pci_dev_id(admin->hw->pdev);
		__entry->serial = cmd->serial;
		__entry->opcode = le32_to_cpu(cmd->command.opcode);
		__entry->status = cmd->status;
	),
	TP_printk("nic=%02x:%02x.%x serial=%llu opcode=%u status=%u", __entry->function >> 8,
		  __entry->function >> 3 & 0x1f, __entry->function & 7, __entry->serial,
		  __entry->opcode, __entry->status)
);

DEFINE_EVENT_PRINT(braid_admin_cmd, braid_admin_command,
	TP_PROTO(const struct braid_admin *admin, const struct braid_admin_cmd *cmd),
	TP_ARGS(admin, cmd),
	TP_printk("nic=%02x:%02x.%x serial=%llu opcode=%u", __entry->function >> 8,
		  __entry->function >> 3 & 0x1f, __entry->function & 7, __entry->serial,
		  __entry->opcode)
);

DEFINE_EVENT(braid_admin_cmd, braid_admin_response,
	TP_PROTO(const struct braid_admin *admin, const struct braid_admin_cmd *cmd),
	TP_ARGS(admin, cmd)
);

DECLARE_EVENT_CLASS(braid_mr,
	TP_PROTO(u64 key, u64 start, u64 length),
	TP_ARGS(key, start, length),
	TP_STRUCT__entry(
		__field(u32, index)
		__field(u64, start)
		__field(u64, length)
	),
	TP_fast_assign(
		__entry->index = key & BRAID_KEY_INDEX_MASK;
		__entry->start = start;
		__entry->length = length;
	),
	TP_printk("region=%u start=%#llx length=%llu", __entry->index, __entry->start,
		  __entry->length)
);

DEFINE_EVENT(braid_mr, braid_register,
	TP_PROTO(u64 key, u64 start, u64 length),
	TP_ARGS(key, start, length)
);

DEFINE_EVENT(braid_mr, braid_deregister,
	TP_PROTO(u64 key, u64 start, u64 length),
	TP_ARGS(key, start, length)
);

TRACE_EVENT(braid_invalidate,
	TP_PROTO(unsigned long start, unsigned long first, unsigned long last, bool revokes),
	TP_ARGS(start, first, last, revokes),
	TP_STRUCT__entry(
		__field(unsigned long, start)
		__field(unsigned long, first)
		__field(unsigned long, last)
		__field(bool, revokes)
	),
	TP_fast_assign(
		__entry->start = start;
		__entry->first = first;
		__entry->last = last;
		__entry->revokes = revokes;
	),
	TP_printk("start=%#lx changed=%#lx-%#lx revokes=%d", __entry->start, __entry->first,
		  __entry->last, __entry->revokes)
);

/* clang-format on */

#endif

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#undef TRACE_INCLUDE_FILE
#define TRACE_INCLUDE_FILE trace
#include <trace/define_trace.h>
