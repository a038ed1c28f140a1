-- SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
-- A Wireshark dissector for Braid's wire protocol: tshark -X lua_script:braid.lua -r FILE
-- Braid has no fixed port, so its packets are recognised by their version and length fields.
-- nic/transport/wire.h defines version 2. Version 1 is decoded too, for the sake of old captures.

local braid = Proto("braid", "Braid RDMA transport")
local malformed = ProtoExpert.new("braid.malformed", "The packet ends too soon",
    expert.group.MALFORMED, expert.severity.ERROR)
braid.experts = { malformed }

local TYPES = { "send", "write", "write with immediate", "read", "response", "probe", "abandon",
    "atomic", "withdraw" }
local STATUSES = { [0] = "accepted", "not ready", "gone", "wrong job", "no access", "too long",
    "invalid", "aborted", "large packets lost", "closed", "withdrawn", "buffered", "too early",
    "unsupported", "key required", "no key", "wrong key", "RNR retries exceeded",
    "bad receive buffer" }
local PACKET_TYPES = { [0] = "data", "end", "ack", "retry", "reject" }
local REPORT_KINDS = { "marked", "trimmed" }
local HEX, VARINT = "hex", "varint"

-- Users' filters depend on the field names, so those stay fixed. Where wire.h has another name
-- for a field, the packet details show that name.
local LABELS = { serial = "pkt_num", floor = "una_psn", body_sum = "body_crc",
    header_sum = "header_crc", held_ns = "ack_delay_ns", share = "rwnd", words = "sack_words",
    refusals = "nak_count", notes = "report_count", bitmap = "sack_bitmap", verdict = "status" }

local fields = {}

-- Returns the field of this name, which both versions share. The size is in bytes, and the form is
-- HEX, a table of value names, or nil.
local function field(name, size, form)
    local label = name:match("[^.]*$")
    fields[name] = fields[name] or ProtoField["uint" .. 8 * size]("braid." .. name,
        LABELS[label] or label, form == HEX and base.HEX or base.DEC, form ~= HEX and form or nil)
    return fields[name]
end

-- Describes one structure. Each row has a name, a size in bytes or VARINT, and optionally a form.
local function layout(prefix, rows)
    for _, row in ipairs(rows) do
        row.field = field(prefix .. row[1], row[2] == VARINT and 8 or row[2], row[3])
    end
    return rows
end

local v1 = {
    header = layout("", {
        { "version", 1 }, { "flags", 1, HEX }, { "length", 2 }, { "reply_port", 2 },
        { "max_packet", 2 }, { "flow", 8, HEX }, { "serial", 4 }, { "psn", 4 }, { "floor", 4 },
        { "timeout_s", 2 }, { "frames", 1 }, { "path", 1 }, { "body_sum", 4, HEX },
        { "header_sum", 4, HEX } }),
    ack = layout("ack.", {
        { "flow", 8, HEX }, { "cumulative", 4 }, { "serial", 4 }, { "psn", 4 }, { "held_ns", 4 },
        { "share", 4 }, { "flags", 1, HEX }, { "words", 1 }, { "refusals", 1 }, { "notes", 1 } }),
    frame = layout("frame.", {
        { "type", 1, TYPES }, { "flags", 1, HEX }, { "length", 2 }, { "source_qp", 2 },
        { "target_qp", 2 }, { "source_nonce", 8, HEX }, { "target_nonce", 8, HEX },
        { "job_key", 8, HEX }, { "total", 8 }, { "offset", 8 }, { "first_psn", 4 }, { "slot", 2 },
        { "reserved", 2 } }),
    target = layout("frame.", { { "address", 8, HEX }, { "key", 8, HEX } }),
    arguments = layout("frame.", { { "argument0", 8, HEX }, { "argument1", 8, HEX } }),
}

local v2 = {
    header = layout("", {
        { "version", 1 }, { "flags", 1, HEX }, { "length", 2 }, { "reply_port", 2 },
        { "header_length", 2 }, { "flow", 8, HEX }, { "serial", 4 } }),
    crypto = layout("", { { "pkt_num_high", 4 }, { "key_id", 4, HEX }, { "token", 8, HEX } }),
    options = layout("", { { "options_length", 2 } }),
    option = layout("option.", { { "kind", 1, HEX }, { "length", 1 } }),
    data = layout("", { { "psn", 4 }, { "una_offset", 2 }, { "path", 1 } }),
    acknowledged = layout("ack.", { { "flow", 8, HEX } }),
    ack = layout("ack.", {
        { "cumulative", 4 }, { "serial", 4 }, { "held_ns", 4 }, { "share", 4 }, { "psn", 2 },
        { "path", 1 }, { "flags", 1, HEX }, { "words", 1 }, { "refusals", 1 }, { "notes", 1 } }),
    reject = layout("reject.", {
        { "serial", 4 }, { "verdict", 1, STATUSES }, { "option", 1, HEX } }),
    frame = layout("frame.", { { "type", 1, TYPES }, { "flags", 1, HEX }, { "context", VARINT } }),
    context = layout("frame.", {
        { "source_nonce", 8, HEX }, { "target_nonce", 8, HEX }, { "job_key", 8, HEX },
        { "source_qp", 2 }, { "target_qp", 2 } }),
    sender = layout("", { { "max_packet", 2 }, { "timeout_s", 2 }, { "features", 1, HEX } }),
    fragment = layout("frame.", {
        { "psn_distance", VARINT }, { "slot", VARINT }, { "offset", VARINT } }),
    total = layout("frame.", { { "total", VARINT } }),
    target = layout("frame.", { { "address", VARINT }, { "key", 8 } }),
    arguments = layout("frame.", { { "argument0", VARINT }, { "argument1", VARINT } }),
    order = layout("frame.", { { "after_distance", VARINT } }),
    length = layout("frame.", { { "length", 2 } }),
    header_crc = layout("", { { "header_sum", 4 } }),
    payload_crc = layout("", { { "body_sum", 4 } }),
}

local bitmap = layout("ack.", { { "bitmap", 8, HEX } })
local nak = layout("refusal.", {
    { "psn", 4 }, { "count", 2 }, { "verdict", 1, STATUSES }, { "reserved", 1 } })
local report = layout("note.", {
    { "psn", 4 }, { "serial", 4 }, { "count", 2 }, { "kind", 1, REPORT_KINDS }, { "reserved", 1 } })
field("type", 1, PACKET_TYPES)
fields.payload = ProtoField.bytes("braid.frame.payload", "payload")
fields.ciphertext = ProtoField.bytes("braid.ciphertext", "ciphertext and tag")
braid.fields = fields

local function has(flags, bit)
    return math.floor(flags / bit) % 2 == 1
end

-- Consumes the reader's next bytes.
local function pull(reader, length)
    reader.at = reader.at + length
    return reader.packet(reader.at - length, length)
end

local function dissect_varint(reader, tree, row)
    local start, value = reader.at, UInt64(0)
    repeat
        local shift, byte = 7 * (reader.at - start), pull(reader, 1):uint()
        value = value + UInt64(byte % 128):lshift(shift)
    until byte < 128
    -- A field that version 1 has too may be narrower than 64 bits.
    tree:add(row.field, reader.packet(start, reader.at - start),
        row[1] == "slot" and value:tonumber() or value)
    return value:tonumber()
end

-- Adds one structure to the tree and advances the reader past it. Returns its fields' values.
local function dissect_struct(reader, tree, rows)
    local values = {}
    for _, row in ipairs(rows) do
        if row[2] == VARINT then
            values[row[1]] = dissect_varint(reader, tree, row)
        else
            local bytes = pull(reader, row[2])
            tree:add_le(row.field, bytes)
            values[row[1]] = row[2] <= 4 and bytes:le_uint() or bytes:le_uint64()
        end
    end
    return values
end

-- Each part has a flag, and the structure that it adds.
local function dissect_flagged(reader, tree, flags, parts)
    for _, part in ipairs(parts) do
        if has(flags, part[1]) then
            dissect_struct(reader, tree, part[2])
        end
    end
end

local function dissect_ack(reader, tree, summary, rows)
    local subtree = tree:add(braid, reader.packet(reader.at, 1), "Acknowledgement")
    local values = dissect_struct(reader, subtree, rows)
    for _, part in ipairs({ { values.words, bitmap }, { values.refusals, nak },
        { values.notes, report } }) do
        for _ = 1, part[1] do
            dissect_struct(reader, subtree, part[2])
        end
    end
    table.insert(summary, string.format("ack %.0f%s", values.cumulative,
        values.refusals > 0 and " with NAKs" or ""))
end

local function dissect_payload(reader, tree, summary, kind, length)
    if length > 0 then
        tree:add(fields.payload, pull(reader, length))
    end
    table.insert(summary, string.format("%s %d B", TYPES[kind] or "unknown", length))
end

function v1.dissect(reader, tree, summary)
    local header = dissect_struct(reader, tree, v1.header)
    if has(header.flags, 1) then
        dissect_ack(reader, tree, summary, v1.ack)
    end
    if has(header.flags, 8) then
        table.insert(summary, "flow ended")
    end
    for _ = 1, header.frames do
        local subtree = tree:add(braid, reader.packet(reader.at, 1), "Frame")
        local frame = dissect_struct(reader, subtree, v1.frame)
        dissect_flagged(reader, subtree, frame.flags, { { 1, v1.target }, { 2, v1.arguments } })
        dissect_payload(reader, subtree, summary, frame.type, frame.length)
    end
end

-- The definitions of each flow's contexts, in the order of the capture.
local definitions = {}

function braid.init()
    definitions = {}
end

-- A frame that only names its context shows that context's fields too, so that filters match it.
local function dissect_context(reader, tree, frame)
    local name = tostring(reader.flow) .. " " .. frame.context
    local history = definitions[name] or {}
    definitions[name] = history
    if has(frame.flags, 1) then
        local values = dissect_struct(reader, tree, v2.context)
        dissect_struct(reader, tree, v2.sender)
        if not reader.pinfo.visited then
            table.insert(history, { packet = reader.pinfo.number, values = values })
        end
        return
    end
    for i = #history, 1, -1 do
        if history[i].packet <= reader.pinfo.number then
            for _, row in ipairs(v2.context) do
                tree:add(row.field, history[i].values[row[1]]):set_generated()
            end
            return
        end
    end
end

-- The reader has the frame's header, and payload its payload. Each has a limit.
local function dissect_frame(reader, payload, tree, summary)
    local subtree = tree:add(braid, reader.packet(reader.at, 1), "Frame")
    local frame = dissect_struct(reader, subtree, v2.frame)
    local length = payload.limit - payload.at
    dissect_context(reader, subtree, frame)
    dissect_flagged(reader, subtree, frame.flags, { { 2, v2.fragment } })
    if has(frame.flags, 2) and not has(frame.flags, 32) then
        dissect_struct(reader, subtree, v2.total)
    end
    dissect_flagged(reader, subtree, frame.flags,
        { { 4, v2.target }, { 8, v2.arguments }, { 16, v2.order } })
    if reader.at < reader.limit then
        length = dissect_struct(reader, subtree, v2.length).length
    else
        subtree:add(fields["frame.length"], length):set_generated()
    end
    dissect_payload(payload, subtree, summary, frame.type, length)
end

local function dissect_options(reader, tree)
    local limit = dissect_struct(reader, tree, v2.options).options_length
    limit = reader.at + limit
    while reader.at < limit do
        local length = dissect_struct(reader, tree, v2.option).length
        reader.at = reader.at + length
    end
end

local function dissect_data(reader, tree, summary, header)
    local data, frames = dissect_struct(reader, tree, v2.data), 0
    local payload = { packet = reader.packet, at = reader.limit + 4 }
    payload.limit = math.max(header.length - 4, payload.at)
    tree:add(fields.floor, (data.psn - data.una_offset) % 2 ^ 32):set_generated()
    if has(header.flags, 32) then
        dissect_struct(reader, tree, v2.acknowledged)
        dissect_ack(reader, tree, summary, v2.ack)
    end
    while reader.at < reader.limit do
        dissect_frame(reader, payload, tree, summary)
        frames = frames + 1
    end
    tree:add(fields.frames, frames):set_generated()
    if payload.at < header.length then
        dissect_struct(payload, tree, v2.payload_crc)
    end
end

function v2.dissect(reader, tree, summary)
    local header = dissect_struct(reader, tree, v2.header)
    local kind, encrypted = PACKET_TYPES[header.flags % 8] or "unknown", has(header.flags, 8)
    reader.limit, reader.flow = header.header_length, header.flow
    tree:add(fields.type, reader.packet(1, 1), header.flags % 8)
    if encrypted then
        dissect_struct(reader, tree, v2.crypto)
    end
    if encrypted and kind ~= "reject" then
        tree:add(fields.ciphertext, reader.packet(reader.at))
        table.insert(summary, "encrypted " .. kind)
        return
    end
    if has(header.flags, 16) then
        dissect_options(reader, tree)
    end
    if kind == "data" then
        dissect_data(reader, tree, summary, header)
    elseif kind == "ack" then
        tree:add_le(fields["ack.flow"], reader.packet(8, 8))
        dissect_ack(reader, tree, summary, v2.ack)
    elseif kind == "reject" then
        local status = dissect_struct(reader, tree, v2.reject).verdict
        table.insert(summary, "reject: " .. (STATUSES[status] or "unknown"))
    else
        table.insert(summary, kind == "end" and "flow ended" or kind)
    end
    if not encrypted then
        dissect_struct({ packet = reader.packet, at = reader.limit }, tree, v2.header_crc)
    end
end

local function version_of(datagram, at, length)
    local version = datagram(at, 1):uint()
    if version == 1 and length >= 40 and datagram(at + 1, 1):uint() <= 15 then
        return v1
    end
    local header_length = datagram(at + 6, 2):le_uint()
    return version == 2 and header_length >= 20 and header_length < length and v2
end

-- A capture on an interface shows a GSO batch as one datagram, which then holds several packets.
local function is_braid(datagram, at)
    local left = datagram:len() - at
    if left < 24 then
        return false
    end
    local length = datagram(at + 2, 2):le_uint()
    return length <= left and version_of(datagram, at, length)
        and (length == left or is_braid(datagram, at + length))
end

function braid.dissector(datagram, pinfo, tree)
    local summary, at = {}, 0
    if not is_braid(datagram, 0) then
        return 0
    end
    while at < datagram:len() do
        local packet = datagram(at, datagram(at + 2, 2):le_uint()):tvb()
        local subtree = tree:add(braid, packet())
        if not pcall(version_of(packet, 0, packet:len()).dissect,
            { packet = packet, at = 0, pinfo = pinfo }, subtree, summary) then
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
