"""Reads and writes the sections of a saved chat, from docs/chat-files.md alone."""

import struct
import subprocess

import xxhash

MAGIC = b"\x89SICHAT\n"
ENTRY = "<4sIQQQ"


def zstd(data, *flags):
    return subprocess.run(["zstd", *flags], input=data, capture_output=True, check=True).stdout


def read_sections(data):
    magic, version, count = struct.unpack_from("<8sII", data)
    table_end = 16 + 32 * count
    assert (magic, version) == (MAGIC, 1)
    assert struct.unpack_from("<Q", data, table_end)[0] == xxhash.xxh3_64_intdigest(
        data[:table_end]
    )
    sections, rest = [], data[table_end + 8 :]
    for tag, flags, size, stored_size, checksum in struct.iter_unpack(ENTRY, data[16:table_end]):
        stored, rest = rest[:stored_size], rest[stored_size:]
        content = zstd(stored, "-d")
        assert (len(content), xxhash.xxh3_64_intdigest(stored)) == (size, checksum)
        sections.append({"tag": tag, "flags": flags, "content": content})
    assert rest == b""
    return sections


def write_sections(sections, version=1):
    table, body = struct.pack("<8sII", MAGIC, version, len(sections)), b""
    for section in sections:
        stored = section.get("stored") or zstd(section["content"])
        size = section.get("size", len(section["content"]))
        checksum = xxhash.xxh3_64_intdigest(stored)
        table += struct.pack(ENTRY, section["tag"], section["flags"], size, len(stored), checksum)
        body += stored
    return table + struct.pack("<Q", xxhash.xxh3_64_intdigest(table)) + body
