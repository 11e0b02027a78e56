"""What npz files promise, each promise under the real fault."""

import ast
import contextlib
import errno
import io
import json
import os
import random
import signal
import stat
import struct
import subprocess
import sys
import threading
import zipfile

import numpy as np
import pytest

from utilspace.core import DamagedFileError, load_tree, save_tree
from utilspace.core._checkpoints.opening import open_reader
from utilspace.core._formats import blobs, checksums, parallel
from utilspace.core._formats.npz import limits
from utilspace.core._formats.npz.npy import _parse_header
from utilspace.core.backend import write_npz

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals, limits and modes")
savers = pytest.mark.parametrize("save", [write_npz, save_tree])

OLD = {"old": np.arange(3)}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.npz"


@pytest.fixture(params=["zlib", "isal.isal_zlib"])
def library(request, monkeypatch):
    monkeypatch.setattr(checksums, "library", pytest.importorskip(request.param))


def contents(path):
    with open_reader(path) as reader:
        stored = {key: reader.read(key) for key in reader.specs}
    return [(key, (x.dtype, x.data.dtype, x.data.tolist())) for key, x in stored.items()]


def holds_the_old_data(path):
    return contents(path) == [("old", (None, OLD["old"].dtype, [0, 1, 2]))]


def refusal(path, damaged=True):
    with pytest.raises(ValueError) as caught:
        load_tree(path)
    assert isinstance(caught.value, DamagedFileError) == damaged
    assert isinstance(caught.value, zipfile.BadZipFile)
    assert str(path) in str(caught.value)
    return str(caught.value).replace(str(path), "FILE")


def npy(shape=(1,), descr="|u1", data=b"\0", header=None):
    header = header or repr({"descr": descr, "fortran_order": False, "shape": shape})
    return b"\x93NUMPY\2\0" + struct.pack("<L", len(header)) + header.encode() + data


def make_zip(path, members, method=zipfile.ZIP_STORED, **lies):
    """Write members with `zipfile`; `lies` replace fields of the last one in the directory."""
    with zipfile.ZipFile(path, "w", method, compresslevel=1) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
        for field, value in lies.items():
            setattr(archive.filelist[-1], field, value)
    return path


def record(**fields):
    return json.dumps({"version": 1, "dtypes": {}, "keys": {}, "tree": []} | fields)


def zip64_end(count, size, start=0):
    return (
        struct.pack("<4sQ2H2L4Q", b"PK\6\6", 44, 45, 45, 0, 0, count, count, size, start)
        + struct.pack("<4sLQL", b"PK\6\7", 0, start + size, 1)
        + struct.pack("<4s4H2LH", b"PK\5\6", 0, 0, 0xFFFF, 0xFFFF, 2**32 - 1, 2**32 - 1, 0)
    )


@contextlib.contextmanager
def flipping(path):
    """Yield a function that flips one bit of the file in place."""
    with open(path, "r+b", buffering=0) as file:

        def flip(bit):
            file.seek(bit // 8)
            byte = file.read(1)[0] ^ 1 << bit % 8
            file.seek(bit // 8)
            file.write(bytes([byte]))

        yield flip


# Stops for good once the file has grown, until it is killed.
STALLING_SAVE = """
import signal, sys
import numpy as np
from utilspace.core import save_tree

def stall(*_):
    print("writing", flush=True)
    sys.stdin.read()

import resource
signal.signal(signal.SIGXFSZ, stall)
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]), resource.RLIM_INFINITY))
save_tree(sys.argv[1], {"new": np.random.default_rng(0).random(100_000)}, compress=True)
"""


@posix
@pytest.mark.parametrize("written", [10, 500_000])
def test_a_kill_while_saving_keeps_the_old_file(path, written):
    write_npz(path, OLD)
    command = [sys.executable, "-B", "-c", STALLING_SAVE, path, str(written)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        said = process.stdout.readline()
        process.kill()
    assert (said, process.returncode) == (b"writing\n", -signal.SIGKILL)
    assert holds_the_old_data(path)
    (leftover,) = set(path.parent.iterdir()) - {path}
    assert (leftover.stat().st_size, leftover.name.endswith(".npz")) == (written, False)
    save_tree(path, {"next": 1})
    assert load_tree(path) == {"next": 1}


@posix
@savers
def test_an_open_reader_keeps_the_old_file(path, save):
    save(path, {"x": np.zeros(50_000)})
    with np.load(path) as reader:
        save(path, {"x": np.ones(50_000)})
        assert not reader["x"].any()
    assert load_tree(path)["x"].all()


@posix
def test_a_full_disk_keeps_the_old_file_and_leaves_nothing(path, run_python):
    write_npz(path, OLD)
    source = """
        import os, resource, sys
        import numpy as np
        from utilspace.core import save_tree
        from utilspace.core.backend import write_npz

        sys.dont_write_bytecode = True
        arrays = {"new": np.random.default_rng(0).random(300_000)}
        for save in save_tree, write_npz:
            for compress in False, True:
                save(sys.argv[1] + ".whole", arrays, compress=compress)
                size = os.path.getsize(sys.argv[1] + ".whole")
                os.remove(sys.argv[1] + ".whole")
                for room in 0, size // 2, size - 1:
                    resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
                    try:
                        save(sys.argv[1], arrays, compress=compress)
                    except OSError as error:
                        print(error.errno)
                resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    """
    assert run_python(source, path).splitlines() == [str(errno.EFBIG)] * 12
    assert holds_the_old_data(path)
    assert os.listdir(path.parent) == [path.name]


@posix
@savers
def test_modes_and_links_are_as_after_a_plain_write(path, save):
    umask = os.umask(0o027)
    try:
        save(path, {})
    finally:
        os.umask(umask)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    path.chmod(0o604)
    link = path.with_name("latest.npz")
    link.symlink_to(path.name)
    save(link, OLD)
    assert link.is_symlink() and holds_the_old_data(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o604


@pytest.mark.parametrize("compress", [False, True])
def test_every_truncation_is_refused(path, compress):
    # The end record of an archive inside an array must not be taken for that of the file.
    inner = [make_zip(io.BytesIO(), members).getvalue() for members in ({}, {"decoy.npy": npy()})]
    save_tree(path, {"a": np.frombuffer(b"".join(inner), np.uint8), "b": 2}, compress=compress)
    with zipfile.ZipFile(path, "a") as archive:
        archive.comment = b"a comment"
    assert load_tree(path)["b"] == 2
    for size in reversed(range(path.stat().st_size)):
        os.truncate(path, size)
        refusal(path)


@pytest.mark.parametrize("compress", [False, True])
def test_a_file_cut_while_it_is_read_is_refused(path, compress):
    write_npz(path, {"a": 1, "b": np.arange(999)}, compress=compress)
    with open_reader(path) as reader, pytest.raises(ValueError, match=r"'b' from .*ends too early"):
        os.truncate(path, 500)
        reader.read("b")


@pytest.mark.parametrize("writer", ["stored", "deflated", "numpy"])
def test_a_flipped_bit_is_refused_or_harmless(path, library, writer):
    arrays = {"wé": np.arange(12.0).reshape(3, 4), "b": np.array([True, False])}
    if writer == "numpy":
        np.savez_compressed(path, **arrays)
    else:
        save_tree(path, arrays, compress=writer == "deflated")
    expected, data = contents(path), path.read_bytes()
    directory = 8 * data.index(b"PK\1\2")
    bits = [*random.Random(0).sample(range(directory), 800), *range(directory, 8 * len(data))]
    refused = 0
    with flipping(path) as flip:
        for bit in bits:
            flip(bit)
            try:
                assert contents(path) == expected, f"bit {bit}"
            except DamagedFileError as error:
                assert str(path) in str(error)
                refused += 1
            flip(bit)
    assert refused > len(bits) / 2


@pytest.mark.parametrize("threads", [1, 2])
def test_flips_in_the_shape_or_the_last_byte_of_a_large_array(path, monkeypatch, threads):
    monkeypatch.setattr(parallel, "_thread_count", lambda: threads)
    write_npz(path, {"x": np.zeros(300_000), "y": np.ones(100_000)})
    data = path.read_bytes()
    with flipping(path) as flip:
        for byte, cause in (
            (data.index(b"(300000") + 1, "claims float64 of shape (200000,)"),
            (data.rindex(b"PK\7\x08") - 1, "'y' from FILE: its checksum is wrong"),
        ):
            flip(8 * byte)
            assert cause in refusal(path)
            flip(8 * byte)


@pytest.fixture
def refusals_under_caps(run_python):
    """Load files with 300 MB of address space to spare and 20 s of CPU; return the errors."""
    if sys.platform != "linux":
        pytest.skip("needs RLIMIT_AS")
    source = """
        import os, resource, sys
        from utilspace.core import load_tree

        with open("/proc/self/statm") as file:
            used = int(file.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 300_000_000,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
        for path in sys.argv[1:]:
            try:
                load_tree(path)
            except ValueError as error:
                print(error)
            except MemoryError:
                print("MemoryError")
            else:
                print("loaded")
    """
    return lambda paths: run_python(source, *paths).splitlines()


def test_huge_claims_are_refused_without_reserving_memory(tmp_path, refusals_under_caps):
    huge, large = npy((2**40,), data=b""), npy((500_000_000,), data=b"")
    noise = random.Random(0).randbytes(500_000)
    cases = {
        "claims uint8 of shape": make_zip(tmp_path / "header", {"x.npy": huge}),
        "more than its": make_zip(tmp_path / "size", {"x.npy": huge}, file_size=len(huge) + 2**40),
        "can hold": make_zip(
            tmp_path / "ratio", {"x.npy": huge}, zipfile.ZIP_DEFLATED, file_size=len(huge) + 2**40
        ),
        "ends outside the file": make_zip(
            tmp_path / "both",
            {"x.npy": huge},
            file_size=len(huge) + 2**40,
            compress_size=len(huge) + 2**40,
        ),
        "ends too early": make_zip(  # deflate could hold this much, but these bytes do not
            tmp_path / "possible",
            {"x.npy": large + noise},
            zipfile.ZIP_DEFLATED,
            file_size=len(large) + 500_000_000,
        ),
    }
    for cause, message in zip(cases, refusals_under_caps(cases.values()), strict=True):
        assert cause in message


def test_an_honest_array_that_memory_cannot_hold_is_a_memory_error(path, monkeypatch):
    def exhausted(*_):
        raise MemoryError

    write_npz(path, OLD)
    monkeypatch.setattr(np, "empty", exhausted)
    with pytest.raises(MemoryError):
        load_tree(path)


class Tripwire:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("dtype", [object, [("field", object)]])
def test_pickles_are_not_loaded(path, dtype):
    array = np.zeros(1, dtype)
    array[0] = Tripwire(path.with_name("unpickled"))
    np.savez(path, fine=1, objects=array)
    assert "'objects' from FILE: it holds pickled" in refusal(path, damaged=False)
    assert os.listdir(path.parent) == [path.name]


def test_raw_bytes_are_not_taken_for_objects(path):
    assert "pickled" in refusal(
        make_zip(path, {"x.npy": npy(descr="|O", data=bytes(8))}), damaged=False
    )


@savers
@pytest.mark.parametrize("value", [np.array([{}]), np.zeros(1, [("a", object)]), object()])
def test_what_needs_pickling_is_not_saved(path, save, value):
    write_npz(path, OLD)
    with pytest.raises(TypeError, match=r"cannot save '?culprit"):
        save(path, {"fine": 1, "culprit": value})
    assert holds_the_old_data(path)
    assert os.listdir(path.parent) == [path.name]


def test_limits_hold_under_caps_on_memory_and_time(tmp_path, refusals_under_caps):
    def file(name, data):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    entry = struct.pack("<4s42x", b"PK\1\2")
    with open(tmp_path / "sparse", "wb") as sparse:
        sparse.write(entry)
        sparse.seek(2**29)
        sparse.write(zip64_end(1, 2**29))
    packed = zipfile.ZIP_DEFLATED
    deep = record(tree=[0]).replace("[0]", "[" * 100_000 + "]" * 100_000)
    cases = {
        "members is 1,099,511,627,776, past": file("count", zip64_end(2**40, 0)),
        "members is 1,09": file("many", entry * 1_099_999 + zip64_end(1, len(entry) * 1_099_999)),
        "directory is 536,870,912, past": tmp_path / "sparse",
        "header is 4,294,967,295, past": make_zip(
            tmp_path / "header", {"x.npy": b"\x93NUMPY\2\0\xff\xff\xff\xff"}
        ),
        "damaged: '(((": make_zip(tmp_path / "nested", {"x.npy": npy(header="(" * 60_000)}),
        "damaged: '---": make_zip(tmp_path / "signs", {"x.npy": npy(header="-" * 60_000 + "1")}),
        "outside arrays) is 67,108,865, past": make_zip(
            tmp_path / "record", {"__utilspace__": bytes(2**26 + 1)}, packed
        ),
        "nested too deeply": make_zip(tmp_path / "deep", {"__utilspace__": deep}, packed),
        "limit of 200 levels": make_zip(
            tmp_path / "tree",
            {"__utilspace__": deep.replace("[" * 99_700, "").replace("]" * 99_700, "")},
        ),
    }
    for cause, message in zip(cases, refusals_under_caps(cases.values()), strict=True):
        assert cause in message


@pytest.mark.parametrize("limit", ["MAX_MEMBERS", "MAX_DIRECTORY_BYTES", "MAX_RECORD_BYTES"])
def test_saving_keeps_to_the_limits_of_loading(path, monkeypatch, limit):
    write_npz(path, OLD)
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="past the limit of 1"):
        patch.setattr(limits, limit, 1)
        save_tree(path, {"x": np.ones(1)})
    assert holds_the_old_data(path)


def test_members_that_share_their_bytes_are_refused(path):
    inner = make_zip(io.BytesIO(), {"b.npy": npy()})
    with zipfile.ZipFile(inner) as source, zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a", inner.getvalue())
        (entry,) = source.infolist()
        entry.header_offset = 30 + len("a")
        archive.filelist.append(entry)
    assert "'a' and 'b.npy' overlap" in refusal(path)


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"x.npy": npy(), "x": npy()}, "holds 'x' twice"),
        ({"x.npy": b"text"}, "does not start as an npy array"),
        ({"x.npy": b"\x93NUMPY\4\0\0\0"}, "npy version 1, 2 or 3, found 4.0"),
        ({"x.npy": b"\x93NUMPY\1"}, "ends too early"),
        ({"x.npy": npy((-1, -1))}, "header is damaged"),
        ({"x.npy": npy((0, 2**70), data=b"")}, "header is damaged"),
        ({"x.npy": npy((0, 2**62, 2**62), data=b"")}, "'x' from FILE"),
        ({"x.npy": npy((2**62,), "|V0", b"")}, "number of elements .* past the limit"),
        ({"x.npy": npy(descr="(1,)u1")}, "header is damaged"),
        ({"__utilspace__": record(ties={"x": 1})}, "record is damaged"),
        ({"__utilspace__": record(traits=[])}, "record is damaged"),
        ({"__utilspace__": record(traits={"x": {"weak": False, "order": [1]}})}, "damaged"),
        ({"__utilspace__": record(keys={"x": 1})}, "record is damaged"),
        ({"x.npy": npy(), "__utilspace__": record(dtypes={"x": "bfloat16"})}, "stored as uint8"),
        ({"x.npy": npy(), "__utilspace__": record(tree=[1])}, "'x' has no place"),
        ({"__utilspace__": record(tree=[{"array": "x"}])}, "one more member named 'x'"),
        ({"x.npy": npy(), "__utilspace__": record(tree=[[{"blob": "x"}] * 2])}, "one more member"),
        ({"__utilspace__": record(tree=[{"heap": []}])}, "outline of its tree is damaged"),
        ({"__utilspace__": record(tree=[{"dict": [1], "keys": [[]]}])}, "keys in the outline"),
        ({"__utilspace__": record(tree=[{"dict": [1, 2], "keys": [0, 0]}])}, "keys in the outline"),
    ],
)
def test_archives_that_make_no_sense_are_refused(path, members, cause):
    make_zip(path, members)
    with pytest.raises(DamagedFileError, match=cause.replace("FILE", "")):
        load_tree(path)


@pytest.mark.parametrize(
    ("lies", "cause"),
    [({"flag_bits": 1}, "is encrypted"), ({"compress_type": 14}, "compression method 14")],
)
def test_zip_features_that_numpy_never_writes_are_named(path, lies, cause):
    assert cause in refusal(make_zip(path, {"x.npy": npy()}, **lies))


@pytest.mark.parametrize(
    ("name", "found"), [("model/data.pkl", "a pickle from torch.save"), ("a.txt", "no npy member")]
)
def test_a_zip_file_of_another_kind_is_not_taken_for_arrays(path, name, found):
    assert found in refusal(make_zip(path, {name: b"data", "model/version": b"3"}), damaged=False)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [({"version": 4}, "format version 4"), ({"dtypes": {"x": "float3"}}, "'float3' is unknown")],
)
def test_a_newer_file_is_not_called_damaged(path, fields, cause):
    message = refusal(make_zip(path, {"__utilspace__": record(**fields)}), damaged=False)
    assert cause in message and "upgrade" in message


def test_another_compression_is_not_called_damage(path):
    make_zip(path, {"x.npy": npy()}, zipfile.ZIP_BZIP2)
    assert "compression method 12" in refusal(path, damaged=False)


@pytest.mark.parametrize(
    "header",
    ["(" * 99 + "1", "[" * 199 + "1", "{1:" * 99 + "1", "1" + "-1" * 30_000, "e" + "()" * 29_999],
    ids=len,
)
def test_no_header_exhausts_the_parser(path, header):
    assert "damaged" in refusal(make_zip(path, {"x.npy": npy(header=header)}))


@pytest.mark.parametrize("error", [TimeoutError, MemoryError, ValueError, KeyError, SystemExit])
@pytest.mark.parametrize(
    ("owner", "name"),
    [(ast, "literal_eval"), (json, "loads"), (zipfile, "ZipFile"), (blobs, "fill")],
)
def test_what_a_signal_handler_raises_passes_through(path, monkeypatch, owner, name, error):
    def interrupted(*_, **__):
        monkeypatch.undo()
        raise error("from the handler")

    save_tree(path, np.ones(3))
    _parse_header.cache_clear()
    monkeypatch.setattr(owner, name, interrupted)
    with pytest.raises(error, match="from the handler") as caught:
        load_tree(path)
    assert type(caught.value) is error


@posix
def test_a_signal_handler_can_save_whatever_it_interrupts(path, run_python):
    source = """
        import concurrent.futures.thread as pools, faulthandler, signal, sys, threading
        import _thread
        import numpy as np
        from utilspace.core import load_tree, save_tree
        from utilspace.core._formats import parallel

        faulthandler.dump_traceback_later(60, exit=True)
        parallel._thread_count = lambda: 2
        path, tree, saves = sys.argv[1], {"w": np.ones(300_000)}, []
        signal.signal(signal.SIGTERM, lambda *_: saves.append(save_tree(path, tree, compress=True)))

        with pools._global_shutdown_lock, threading._active_limbo_lock:
            signal.raise_signal(signal.SIGTERM)

        start = _thread.start_new_thread
        def signalled(*arguments):
            _thread.start_new_thread = start
            start(*arguments)
            signal.raise_signal(signal.SIGTERM)
        for work in lambda: save_tree(path, tree, compress=True), lambda: load_tree(path):
            _thread.start_new_thread = signalled
            work()
        print(len(saves), load_tree(path)["w"].sum())
    """
    assert run_python(source, path).split() == ["3", "300000.0"]


@pytest.mark.parametrize("compress", [False, True])
def test_a_save_loads_although_the_array_changes_meanwhile(path, monkeypatch, compress):
    weights, crc32 = np.zeros(600_000, np.float32), checksums.crc32

    def train_after_each_checksum(*arguments):
        crc = crc32(*arguments)
        weights[:] += 1
        return crc

    with monkeypatch.context() as patch:
        patch.setattr(checksums, "crc32", train_after_each_checksum)
        save_tree(path, weights, compress=compress)
    assert len(np.unique(load_tree(path))) >= 3  # each block as it was at its turn


@posix
@pytest.mark.parametrize(
    ("name", "compress"), [("a.npz", False), ("a.npz", True), ("a.safetensors", False)]
)
def test_saving_to_a_pipe(tmp_path, name, compress):
    pipe, copy, tree = tmp_path / name, tmp_path / "copy", {"w": np.arange(50_000), "step": 7}
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: copy.write_bytes(pipe.read_bytes()), daemon=True)
    reader.start()
    save_tree(pipe, tree, compress=compress)
    reader.join()
    np.testing.assert_equal(load_tree(copy), tree)


def test_an_array_that_is_resized_meanwhile_fails_the_save(path, monkeypatch):
    write_npz(path, OLD)
    growing, crc32 = np.zeros(3), checksums.crc32

    def resize_after_the_header(*arguments):
        growing.resize(4, refcheck=False)
        return crc32(*arguments)

    with monkeypatch.context() as patch, pytest.raises(ValueError, match="its size changed"):
        patch.setattr(checksums, "crc32", resize_after_the_header)
        write_npz(path, {"w": growing})
    assert holds_the_old_data(path)
