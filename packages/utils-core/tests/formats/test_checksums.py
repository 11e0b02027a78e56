import random
import zlib
from types import SimpleNamespace

from utilspace.core._formats.checksums import STEP, ChecksumWriter


def test_chunks_of_any_size_reach_the_file_in_whole_blocks():
    rng = random.Random(0)
    chunks = [rng.randbytes(size) for size in (0, 3, STEP - 3, STEP, 1, 2 * STEP + 5)]
    blocks = []
    writer = ChecksumWriter(SimpleNamespace(write=lambda block: blocks.append(bytes(block))))
    assert [writer.write([chunk]) for chunk in chunks] == list(map(zlib.crc32, chunks))
    writer.flush()
    assert b"".join(blocks) == b"".join(chunks)
    assert list(map(len, blocks)) == [STEP] * 4 + [6]
    assert writer.offset == 4 * STEP + 6
