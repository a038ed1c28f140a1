-- SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
-- A Wireshark dissector for Braid's wire protocol: tshark -X lua_script:braid.lua -r FILE
-- Braid has no fixed port, so its packets are recognised by their version and length fields.
-- nic/transport/wire.h defines the format.

local VERSION = 1
local HEADER, ACK, FRAME = 40, 32, 56

local braid = Proto("braid", "Braid RDMA transport")
local malformed = ProtoExpert.new("braid.malformed", "The packet ends too soon",
    expert.group.MALFORMED, expert.severity.ERROR)
braid.experts = { malformed }

local TYPES = { "send", "write", "write with immediate", "read", "response", "probe", "abandon",
    "atomic", "withdraw" }
local STATUSES = { [0] = "accepted", "not ready", "gone", "wrong job", "no access", "too long",
    "invalid", "aborted", "large packets lost", "closed", "withdrawn" }
local REPORT_KINDS = { "marked", "trimmed" }
local HEX = "hex"

-- Users' filters depend on the field names, so those stay fixed. Where wire.h has another name
-- for a field, the packet details show that name.
local LABELS = { serial = "pkt_num", floor = "una_psn", body_sum = "body_crc",
    header_sum = "header_crc", held_ns = "ack_delay_ns", share = "rwnd", words = "sack_words",
    refusals = "nak_count", notes = "report_count", bitmap = "sack_bitmap", verdict = "status" }

local fields = {}

-- Registers the fields of one structure. Each row has a name, a size in bytes, and optionally
-- HEX or a table of value names.
local function layout(prefix, rows)
    for _, row in ipairs(rows) do
        local name, size, form = row[1], row[2], row[3]
        row.field = ProtoField["uint" .. 8 * size](prefix .. name, LABELS[name] or name,
            form == HEX and base.HEX or base.DEC, form ~= HEX and form or nil)
        table.insert(fields, row.field)
    end
    return rows
end

local header = layout("braid.", {
    { "version", 1 }, { "flags", 1, HEX }, { "length", 2 }, { "reply_port", 2 },
    { "max_packet", 2 }, { "flow", 8, HEX }, { "serial", 4 }, { "psn", 4 }, { "floor", 4 },
    { "timeout_s", 2 }, { "frames", 1 }, { "path", 1 }, { "body_sum", 4, HEX },
    { "header_sum", 4, HEX } })
local ack = layout("braid.ack.", {
    { "flow", 8, HEX }, { "cumulative", 4 }, { "serial", 4 }, { "psn", 4 }, { "held_ns", 4 },
    { "share", 4 }, { "flags", 1, HEX }, { "words", 1 }, { "refusals", 1 }, { "notes", 1 } })
local bitmap = layout("braid.ack.", { { "bitmap", 8, HEX } })
local nak = layout("braid.refusal.", {
    { "psn", 4 }, { "count", 2 }, { "verdict", 1, STATUSES }, { "reserved", 1 } })
local report = layout("braid.note.", {
    { "psn", 4 }, { "serial", 4 }, { "count", 2 }, { "kind", 1, REPORT_KINDS }, { "reserved", 1 } })
local frame = layout("braid.frame.", {
    { "type", 1, TYPES }, { "flags", 1, HEX }, { "length", 2 }, { "source_qp", 2 },
    { "target_qp", 2 }, { "source_nonce", 8, HEX }, { "target_nonce", 8, HEX },
    { "job_key", 8, HEX }, { "total", 8 }, { "offset", 8 }, { "first_psn", 4 }, { "slot", 2 },
    { "reserved", 2 } })
local target = layout("braid.frame.", { { "address", 8, HEX }, { "key", 8, HEX } })
local arguments = layout("braid.frame.", { { "argument0", 8, HEX }, { "argument1", 8, HEX } })
local payload = ProtoField.bytes("braid.frame.payload", "payload")

table.insert(fields, payload)
braid.fields = fields

local function has(flags, bit)
    return math.floor(flags / bit) % 2 == 1
end

-- Adds one structure to the tree and advances the reader past it. Returns the values of the
-- fields that have at most 32 bits.
local function dissect_struct(reader, tree, rows)
    local values = {}
    for _, row in ipairs(rows) do
        local bytes = reader.packet(reader.at, row[2])
        tree:add_le(row.field, bytes)
        values[row[1]] = row[2] <= 4 and bytes:le_uint() or nil
        reader.at = reader.at + row[2]
    end
    return values
end

local function dissect_ack(reader, tree, summary)
    local subtree = tree:add(braid, reader.packet(reader.at, ACK), "Acknowledgement")
    local values = dissect_struct(reader, subtree, ack)
    for _, part in ipairs({ { values.words, bitmap }, { values.refusals, nak },
        { values.notes, report } }) do
        for _ = 1, part[1] do
            dissect_struct(reader, subtree, part[2])
        end
    end
    table.insert(summary, string.format("ack %.0f%s", values.cumulative,
        values.refusals > 0 and " with NAKs" or ""))
end

local function dissect_frame(reader, tree, summary)
    local subtree = tree:add(braid, reader.packet(reader.at, FRAME), "Frame")
    local values = dissect_struct(reader, subtree, frame)
    if has(values.flags, 1) then
        dissect_struct(reader, subtree, target)
    end
    if has(values.flags, 2) then
        dissect_struct(reader, subtree, arguments)
    end
    if values.length > 0 then
        subtree:add(payload, reader.packet(reader.at, values.length))
        reader.at = reader.at + values.length
    end
    table.insert(summary, string.format("%s %d B", TYPES[values.type] or "unknown", values.length))
end

local function dissect_packet(reader, tree, summary)
    local values = dissect_struct(reader, tree, header)
    if has(values.flags, 1) then
        dissect_ack(reader, tree, summary)
    end
    if has(values.flags, 8) then
        table.insert(summary, "flow ended")
    end
    for _ = 1, values.frames do
        dissect_frame(reader, tree, summary)
    end
end

-- A capture on an interface shows a GSO batch as one datagram, which then holds several packets.
local function is_braid(datagram, at)
    local left = datagram:len() - at
    if left < HEADER or datagram(at, 1):uint() ~= VERSION or datagram(at + 1, 1):uint() > 15 then
        return false
    end
    local length = datagram(at + 2, 2):le_uint()
    return length == left or length >= HEADER and length < left and is_braid(datagram, at + length)
end

function braid.dissector(datagram, pinfo, tree)
    local summary, at = {}, 0
    if not is_braid(datagram, 0) then
        return 0
    end
    while at < datagram:len() do
        local packet = datagram(at, datagram(at + 2, 2):le_uint()):tvb()
        local subtree = tree:add(braid, packet())
        if not pcall(dissect_packet, { packet = packet, at = 0 }, subtree, summary) then
            subtree:add_proto_expert_info(malformed)
        end
        at = at + packet:len()
    end
    pinfo.cols.protocol = "Braid"
    pinfo.cols.info = #summary > 0 and table.concat(summary, ", ") or "no frames"
    return at
end

braid:register_heuristic("udp", function(datagram, pinfo, tree)
    return braid.dissector(datagram, pinfo, tree) > 0
end)
