"""Safetensors files with the standard library alone, since a GPU machine may lack the package."""

import json
import math
import mmap
import random
import struct
from array import array
from collections.abc import Mapping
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


def header_bytes(header: Mapping[str, object]) -> bytes:
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return HEADER_LENGTH.pack(len(text)) + text


def write_batch(path: Path, batch: int, length: int, vocabulary: int) -> Path:
    """Random ids under Zipf's law, as in a text. There is thus something to learn, and a wrong update shows."""
    draw = random.Random(0).random
    rows = [[int(vocabulary ** draw()) for _ in range(length + 1)] for _ in range(batch)]
    header, data = {}, b""
    for name, first in (("input_ids", 0), ("targets", 1)):
        ids = array("q", [token for row in rows for token in row[first : first + length]]).tobytes()
        header[name] = {"dtype": "I64", "shape": [batch, length], "data_offsets": [len(data), len(data) + len(ids)]}
        data += ids
    path.write_bytes(header_bytes(header) + data)
    return path


def write_bf16_weights(path: Path, shapes: dict[str, list[int]]) -> None:
    """Small random numbers, which repeat, so that gigabytes are quick to write."""
    draw = random.Random(0).gauss
    block = b"".join(struct.pack("<f", draw(0, 0.02))[2:] for _ in range(1 << 18))
    header, end = {}, 0
    for name, sizes in shapes.items():
        start, end = end, end + 2 * math.prod(sizes)
        header[name] = {"dtype": "BF16", "shape": sizes, "data_offsets": [start, end]}
    with path.open("wb") as file:
        file.write(header_bytes(header))
        file.writelines(block[: end - start] for start in range(0, end, len(block)))
