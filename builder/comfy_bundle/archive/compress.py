"""Turns loose files and bytes into members, so that the zip writer knows every size before it writes."""

import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from comfy_bundle.archive.content import DEFLATED, STORED, Content, File, Member, chunks

LARGE_FILE = 4 << 20
# Model weights shrink by a few percent, at minutes a gigabyte.
WORTH_DEFLATING = 0.75
_SAMPLES, _SAMPLE_SIZE = 8, 64 << 10


def as_members(entries: Iterable[tuple[str, Content]], spool: Path) -> list[tuple[str, Member]]:
    """Compressed streams go to the file `spool`, which must outlive the members."""
    with spool.open("wb") as out:
        return [
            (path, content if isinstance(content, Member) else _compress(content, spool, out))
            for path, content in entries
        ]


def _compress(content: File | bytes, spool: Path, out: BinaryIO) -> Member:
    start = out.tell()
    if content == b"":
        return Member(spool, start, STORED, 0, 0, 0, has_header=False)
    if isinstance(content, File) and content.size >= LARGE_FILE and not _shrinks(content):
        return Member(content.path, 0, STORED, content.crc, content.size, content.size, has_header=False)
    deflater = zlib.compressobj(6, zlib.DEFLATED, -zlib.MAX_WBITS)
    crc = size = 0
    for chunk in chunks(content):
        crc, size = zlib.crc32(chunk, crc), size + len(chunk)
        out.write(deflater.compress(chunk))
    out.write(deflater.flush())
    return Member(spool, start, DEFLATED, crc, out.tell() - start, size, has_header=False)


def _shrinks(file: File) -> bool:
    packed = 0
    with file.path.open("rb") as opened:
        for index in range(_SAMPLES):
            opened.seek(file.size // _SAMPLES * index)
            packed += len(zlib.compress(opened.read(_SAMPLE_SIZE), 1))
    return packed < WORTH_DEFLATING * _SAMPLES * _SAMPLE_SIZE
