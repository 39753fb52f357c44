"""Reads a zip's members in bounded memory, whatever sizes the zip declares."""

import bz2
import copy
import io
import lzma
import struct
import zlib
from collections.abc import Generator, Iterator
from functools import partial
from typing import IO, Any
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZIP_LZMA, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

_CHUNK = 1 << 16
_HAS_END_MARK = 2
_SMALLEST_DICTIONARY = 4096


def is_folder(info: ZipInfo) -> bool:
    """Whether a member is a folder, also where Windows wrote its name as ``scripts\\``."""
    return info.filename.endswith(("/", "\\"))


def open_member(archive: ZipFile, info: ZipInfo) -> IO[bytes]:
    """Like ``archive.open``, but raises ``BadZipFile`` if it holds more than it declares.

    ``zipfile`` cuts such a member short, and only after unpacking all of a bzip2 or LZMA one.
    """
    return io.BufferedReader(_ChunkReader(_checked(_unpacked(archive, info), info)))


def _checked(chunks: Iterator[bytes], info: ZipInfo) -> Generator[bytes, None, None]:
    size = checksum = 0
    for chunk in chunks:
        size, checksum = size + len(chunk), zlib.crc32(chunk, checksum)
        if size > info.file_size:
            raise BadZipFile(f"{info.filename!r} holds more than the size that it declares")
        yield chunk
    if (size, checksum) != (info.file_size, info.CRC):
        raise BadZipFile(f"{info.filename!r} does not match its checksum")


def _unpacked(archive: ZipFile, info: ZipInfo) -> Iterator[bytes]:
    method = info.compress_type
    unchecked: Any = copy.copy(info)
    unchecked.CRC = None
    if method in (ZIP_STORED, ZIP_DEFLATED):
        unchecked.file_size += 1  # so that a surplus shows
        with archive.open(unchecked) as member:
            yield from iter(partial(member.read, _CHUNK), b"")
    elif method in (ZIP_BZIP2, ZIP_LZMA):
        unchecked.compress_type, unchecked.file_size = ZIP_STORED, info.compress_size
        with archive.open(unchecked) as packed:
            unpacker = bz2.BZ2Decompressor() if method == ZIP_BZIP2 else _lzma(packed, info)
            while not unpacker.eof:
                if not unpacker.needs_input:
                    yield unpacker.decompress(b"", _CHUNK)
                elif data := packed.read(_CHUNK):
                    yield unpacker.decompress(data, _CHUNK)
                else:
                    break
    else:
        raise NotImplementedError(f"{info.filename!r} is packed by the unknown method {method}")


def _lzma(packed: IO[bytes], info: ZipInfo) -> lzma.LZMADecompressor:
    """Turns the zip's header for a member into that of a .lzma file."""
    try:
        settings, dictionary = struct.unpack("<4xBI", packed.read(9))
    except struct.error:
        raise BadZipFile(f"{info.filename!r} is cut short") from None
    # The whole dictionary is allocated at once, and need be no larger than the content.
    dictionary = min(dictionary, max(info.file_size, _SMALLEST_DICTIONARY))
    size = 2**64 - 1 if info.flag_bits & _HAS_END_MARK else info.file_size
    unpacker = lzma.LZMADecompressor(lzma.FORMAT_ALONE)
    unpacker.decompress(struct.pack("<BIQ", settings, dictionary, size))
    return unpacker


class _ChunkReader(io.RawIOBase):
    """Reads chunks as a file. It stays one ahead, so that a read to the end meets the checks."""

    def __init__(self, chunks: Generator[bytes, None, None]) -> None:
        self._source = chunks
        self._chunks = filter(None, chunks)
        self._ahead = next(self._chunks, b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        taken = self._ahead[: len(buffer)]
        self._ahead = self._ahead[len(taken) :] or next(self._chunks, b"")
        buffer[: len(taken)] = taken
        return len(taken)

    def close(self) -> None:
        self._source.close()
        super().close()
