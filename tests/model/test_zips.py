import io
import random
import tracemalloc
import zipfile
import zlib

import pytest

from pytest_skillbench.model.zips import open_member

pytestmark = pytest.mark.parametrize(
    "method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
)


def packed(content, method):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        archive.writestr("a", content)
    archive = zipfile.ZipFile(file)
    return archive, archive.getinfo("a")


@pytest.mark.parametrize("content", [b"", b"text", random.Random(0).randbytes(70_000) * 3], ids=len)
def test_an_honest_member_is_read_whole(method, content):
    with open_member(*packed(content, method)) as member:
        assert member.read(3) + member.read() == content


def test_a_member_that_holds_more_than_it_declares_is_refused_without_unpacking_it(method):
    archive, info = packed(bytes(8 << 20), method)
    for declared in (0, 100):
        info.file_size, info.CRC = declared, zlib.crc32(bytes(declared))
        tracemalloc.start()
        try:
            with pytest.raises(zipfile.BadZipFile, match="holds more"):
                open_member(archive, info).read(declared)
            assert tracemalloc.get_traced_memory()[1] < 1 << 20
        finally:
            tracemalloc.stop()


def test_a_damaged_member_is_refused_though_only_its_declared_size_is_read(method):
    archive, info = packed(b"text", method)
    info.CRC += 1
    with pytest.raises(zipfile.BadZipFile, match="checksum"):
        open_member(archive, info).read(4)
