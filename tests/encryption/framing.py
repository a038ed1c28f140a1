# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A second implementation of Documentation/internals/encryption.md, on OpenSSL's primitives."""

import ipaddress
import struct
from dataclasses import dataclass

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

DATA, END, ACK, RETRY, REJECT = range(5)
ENCRYPTED, ACK_REQ = 0x08, 0x40
TAG_SIZE = 16

_CLEAR = struct.Struct("<BBHHHQQ4sQ")


def _hkdf(key, info, length):
    return HKDF(SHA256(), length, b"braid2 salt", info).derive(key)


def key_id(key):
    return _hkdf(key, b"braid2 key id", 4)


def _address(host, port):
    ip = ipaddress.ip_address(host)
    prefix = bytes(10) + b"\xff\xff" if ip.version == 4 else b""
    return prefix + ip.packed + struct.pack("<H", port)


@dataclass
class Packet:
    flags: int
    reply_port: int
    flow: int
    pkt_num: int
    token: int
    body: bytes
    payload: bytes = b""

    @property
    def type(self):
        return self.flags & 7

    def derived_key(self, key, source_host, destination):
        info = (b"braid2 key\0" + struct.pack("<B4sQQQ", self.type, key_id(key), self.flow,
                                              self.token, self.pkt_num >> 23)
                + _address(source_host, self.reply_port) + _address(*destination))
        return _hkdf(key, info, 32)

    def nonce(self, key):
        return key_id(key) + struct.pack("<Q", self.pkt_num)


def seal(key, packet, source_host, destination):
    header_length = _CLEAR.size + len(packet.body)
    clear = _CLEAR.pack(2, packet.flags | ENCRYPTED, header_length + len(packet.payload) + TAG_SIZE,
                        packet.reply_port, header_length, packet.flow, packet.pkt_num, key_id(key),
                        packet.token)
    cipher = AESGCM(packet.derived_key(key, source_host, destination))
    return clear + cipher.encrypt(packet.nonce(key), packet.body + packet.payload, clear)


def unseal(key, data, source_host, destination):
    """Raises InvalidTag unless the packet is authentic."""
    version, flags, length, port, header_length, flow, pkt_num, named, token = _CLEAR.unpack_from(
        data)
    assert (version, flags & ENCRYPTED, length, named) == (2, ENCRYPTED, len(data), key_id(key))
    packet = Packet(flags, port, flow, pkt_num, token, b"")
    clear = header_length if packet.type == REJECT else _CLEAR.size
    cipher = AESGCM(packet.derived_key(key, source_host, destination))
    whole = data[:clear] + cipher.decrypt(packet.nonce(key), data[clear:], data[:clear])
    packet.body, packet.payload = whole[_CLEAR.size:header_length], whole[header_length:]
    return packet
