"""Safetensors files with the standard library alone, since a GPU machine may lack the package."""

import json
import mmap
import random
import struct
from array import array
from pathlib import Path
from typing import NamedTuple

HEADER_LENGTH = struct.Struct("<Q")


class Stored(NamedTuple):
    dtype: str
    sizes: list[int]
    data: memoryview


def map_tensors(path: Path) -> dict[str, Stored]:
    """Writing to the data changes a private copy."""
    with path.open("rb") as file:
        whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    start = HEADER_LENGTH.size + HEADER_LENGTH.unpack_from(whole)[0]
    header = json.loads(bytes(whole[HEADER_LENGTH.size : start]))
    return {
        name: Stored(entry["dtype"], entry["shape"], whole[start:][slice(*entry["data_offsets"])])
        for name, entry in header.items()
        if name != "__metadata__"
    }


def write_batch(path: Path, batch: int, length: int, vocabulary: int) -> Path:
    """Random ids under Zipf's law, as in a text. There is thus something to learn, and a wrong update shows."""
    draw = random.Random(0).random
    rows = [[int(vocabulary ** draw()) for _ in range(length + 1)] for _ in range(batch)]
    header, data = {}, b""
    for name, first in (("input_ids", 0), ("targets", 1)):
        ids = array("q", [token for row in rows for token in row[first : first + length]]).tobytes()
        header[name] = {"dtype": "I64", "shape": [batch, length], "data_offsets": [len(data), len(data) + len(ids)]}
        data += ids
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(HEADER_LENGTH.pack(len(text)) + text + data)
    return path
