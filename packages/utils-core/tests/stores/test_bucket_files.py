"""Files of arrays in a bucket: what arrives, and which requests it takes."""

import json
import mmap
import random
import tracemalloc
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from utilspace.core import Checkpoints, DamagedFileError, assert_trees_close, load_tree, save_tree
from utilspace.core._arrays.boxes import Box
from utilspace.core._checkpoints.opening import open_reader
from utilspace.core._cli.main import main
from utilspace.core._formats.reader import Read
from utilspace.core._stores.bucket import ranges, reading, writing
from utilspace.core._stores.bucket.client import Content
from utilspace.core._stores.lookup import join, store_of

FILES = [("a.npz", False), ("packed.npz", True), ("a.safetensors", False)]


def tree_of(count=40, size=10_000):
    rng = np.random.default_rng(0)
    parts = {part: [rng.random(size) for _ in range(count)] for part in ("model", "optimizer")}
    return parts | {"step": 7, "nothing": np.zeros(0)}


def check_equal(first, second):
    assert_trees_close(first, second, rtol=0, atol=0)


def size_of(url):
    with store_of(url).open(url) as blob:
        return blob.size


@pytest.mark.parametrize(("name", "compress"), FILES)
def test_a_tree_comes_back_from_any_store(root, name, compress):
    path, tree = join(root, f"ü %20#+{name}"), tree_of(3)
    save_tree(path, tree, compress=compress)
    check_equal(load_tree(path), tree)
    check_equal(load_tree(path, like=tree, mmap=True), tree)
    with pytest.raises(FileNotFoundError, match="other"):
        load_tree(join(root, "other"))
    store_of(path).put(path, b"")
    with pytest.raises(DamagedFileError):
        load_tree(path)


@pytest.mark.parametrize(("name", "compress"), FILES)
def test_a_load_takes_few_requests_and_only_its_part(s3, wire, name, compress):
    url, tree = f"{s3}/{name}", tree_of()
    save_tree(url, tree, compress=compress)
    size = size_of(url)
    store_of(s3).list(s3)  # the first listing of a process may take two requests
    for select, share in (None, 1), ("model", 0.52):
        wire.forget()
        check_equal(load_tree(url, select=select), tree[select] if select else tree)
        assert len(wire.requests) <= 5
        assert wire.bytes_fetched() <= share * size
    wire.forget()
    check_equal(load_tree(url, select="model", like=tree["model"]), tree["model"])
    assert len(wire.requests) <= 5
    assert wire.bytes_fetched() <= 0.52 * size


@pytest.mark.parametrize("lie", ["(2, 3)", "(3, 2000)", "[3, 2]"])
def test_a_record_that_is_wrong_about_a_header_is_damage(s3, tmp_path, lie):
    save_tree(tmp_path / "a.npz", {"w": np.ones((3, 2))})
    with (
        zipfile.ZipFile(tmp_path / "a.npz") as old,
        zipfile.ZipFile(tmp_path / "b.npz", "w") as new,
    ):
        new.writestr("w.npy", old.read("w.npy"))
        with old.open("__utilspace__") as source, new.open("__utilspace__", "w") as target:
            text = np.lib.format.read_array(source).tobytes().replace(b"(3, 2)", lie.encode())
            np.save(target, np.frombuffer(text, np.uint8))
    store_of(s3).put(f"{s3}/b.npz", (tmp_path / "b.npz").read_bytes())
    with pytest.raises(DamagedFileError, match=r"record|header"):
        load_tree(f"{s3}/b.npz")


def test_a_run_is_listed_once(s3, wire):
    with Checkpoints(s3) as run:
        run.save(1, 7)
    wire.forget()
    assert load_tree(s3) == 7
    assert sum("list-type" in request.path for request in wire.requests) == 1


def test_inspect_and_diff_read_each_byte_once(s3, wire, capsys):
    first, second, tree = f"{s3}/a.npz", f"{s3}/b.safetensors", tree_of()
    save_tree(first, tree)
    tree["model"][3][5] = np.inf
    save_tree(second, tree)
    for arguments, code, text in [
        (["inspect", first], 0, "optimizer[39]"),
        (["inspect", second, "--non-finite"], 0, "model[3]"),
        (["diff", first, second], 1, "model[3]"),
    ]:
        wire.forget()
        assert main(arguments) == code
        assert text in capsys.readouterr().out
        assert len(wire.requests) <= 10 and wire.bytes_fetched()


@pytest.mark.parametrize("target", ["b.npz", "b.safetensors"])
def test_convert_reads_each_byte_once(s3, wire, target):
    tree = tree_of()
    save_tree(f"{s3}/a.safetensors", tree)
    wire.forget()
    assert main(["convert", f"{s3}/a.safetensors", f"{s3}/{target}"]) == 0
    assert len(wire.requests) <= 7 and wire.bytes_fetched()
    check_equal(load_tree(f"{s3}/{target}"), tree)


def test_a_model_folder_in_a_bucket(s3, wire):
    store, weights = store_of(s3), {f"w{i}": np.full(9000, i) for i in range(20)}
    files = {key: f"model-{int(key[1:]) % 2}.safetensors" for key in weights}
    for name in set(files.values()):
        save_tree(f"{s3}/{name}", {key: weights[key] for key in files if files[key] == name})
    store.put(f"{s3}/model.safetensors.index.json", json.dumps({"weight_map": files}).encode())
    wire.forget()
    check_equal(load_tree(s3 + "/"), weights)
    assert len(wire.fetched) == 5 and wire.bytes_fetched()


def test_a_torch_module_and_a_torch_file_are_fetched_once(s3, wire, tmp_path):
    torch, backend = pytest.importorskip("torch"), pytest.importorskip("utilspace.torch")
    saved = torch.nn.Linear(300, 300)
    save_tree(f"{s3}/a.npz", saved)
    torch.save(saved.state_dict(), tmp_path / "a.pt")
    store_of(s3).put(f"{s3}/a.pt", (tmp_path / "a.pt").read_bytes())
    for name in "a.npz", "a.pt":
        wire.forget()
        loaded = backend.load_tree(f"{s3}/{name}", like=torch.nn.Linear(300, 300))
        assert torch.equal(loaded.weight, saved.weight) and wire.bytes_fetched()


def test_an_hdf5_file_in_a_bucket(s3, tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "a.h5", "w") as file:
        file["x"] = np.arange(50_000)
    store_of(s3).put(f"{s3}/a.h5", (tmp_path / "a.h5").read_bytes())
    check_equal(load_tree(f"{s3}/a.h5"), {"x": np.arange(50_000)})


def test_a_flipped_bit_is_found(s3):
    url, store = f"{s3}/a.npz", store_of(s3)
    save_tree(url, tree_of(2))
    for offset, message in (0, "header of the member"), (100_000, "checksum is wrong"):
        data = bytearray(store.get(url, 1 << 30))
        data[offset + 3] ^= 1
        store.put(url + "2", data)
        with pytest.raises(DamagedFileError, match=message):
            load_tree(url + "2")


def test_two_versions_of_an_object_are_never_mixed(s3):
    url, store = f"{s3}/a", store_of(s3)
    store.put(url, bytes(100_000))
    with store.open(url) as blob:
        store.put(url, b"1" * 100_000)
        with pytest.raises(OSError, match="replaced while it was being read") as caught:
            blob.stream.read()
    assert not isinstance(caught.value, FileNotFoundError)


def test_a_trusted_size_is_checked_by_the_first_read(s3, wire):
    store, buffer = store_of(s3), memoryview(bytearray(100))
    store.put(f"{s3}/short", b"12345")
    wire.forget()
    with store.open(f"{s3}/short", 100) as short, store.open(f"{s3}/missing", 100) as missing:
        for blob in short, missing:
            blob.expect([range(100)])
        assert not wire.requests
        assert [short.read_into(buffer, offset) for offset in (0, 5, 50)] == [5, 0, 0]
        with pytest.raises(FileNotFoundError):
            missing.read_into(buffer, 0)
    with store.open(f"{s3}/short", 100) as short:
        assert short.read_into(buffer, 50) == 0


class Memory:
    """Stands in for a bucket of one object."""

    def __init__(self, data):
        self.data, self.spans = data, []

    def get(self, url, span, version, check):
        self.spans.append(span)
        data = bytes(self.data[span.start : span.stop])
        return Content(memoryview(data), len(self.data), {})


spans = st.builds(lambda a, n: range(a, a + n), st.integers(0, 2100), st.integers(0, 300))


@given(st.lists(st.tuples(st.sampled_from(["expect", "keep", "skip", "read"]), spans)))
def test_any_order_of_announcements_and_reads_gives_the_right_bytes(calls):
    data = random.Random(0).randbytes(2000)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"PART_BYTES": 256, "HORIZON_BYTES": 512, "_FREE_GAP": 8}.items():
            patch.setattr(ranges, name, value)
        for name, value in {"_BLOCK": 8, "_MAX_BLOCKS": 2, "BUDGET_BYTES": 512}.items():
            patch.setattr(reading, name, value)
        with reading.BucketBlob(Memory(data), "s3://a/b", len(data)) as blob:
            for verb, span in calls:
                if verb == "read":
                    blob.stream.seek(span.start)
                    assert blob.stream.read(len(span)) == data[span.start : span.stop]
                else:
                    getattr(blob, verb)(span if verb == "skip" else [span])
    assert not reading._Shared.ahead and not reading._Shared.blocks


@pytest.mark.parametrize(("every", "requests", "waste"), [(1, 4, 1), (2, 4, 2), (8, 64, 1)])
def test_strips_are_joined_while_at_most_half_is_waste(every, requests, waste):
    bucket, strip = Memory(mmap.mmap(-1, 32 << 20)), memoryview(bytearray(1 << 16))
    starts = range(0, 32 << 20, every * len(strip))
    with reading.BucketBlob(bucket, "s3://a/b", 32 << 20) as blob:
        for start in starts:
            blob.expect([range(start, start + len(strip))])
        assert all(blob.read_into(strip, start) == len(strip) for start in starts)
        assert not blob._parts
    assert len(bucket.spans) == requests
    assert sum(map(len, bucket.spans)) <= waste * len(starts) * len(strip)


def test_a_reader_is_followed_across_objects_within_the_budget(monkeypatch):
    monkeypatch.setattr(reading, "BUDGET_BYTES", 3000)
    blobs = [reading.BucketBlob(Memory(bytes(1000)), "s3://a/b", 1000) for _ in range(10)]
    for blob in blobs:
        blob.expect([range(1000)])
    for blob in blobs[:2]:
        blob.stream.read()
    assert [blob._parts[0].task is not None for blob in blobs[2:]] == [True] * 3 + [False] * 5
    for blob in blobs:
        blob.close()


@pytest.mark.parametrize(("name", "compress"), FILES)
def test_what_has_been_read_is_dropped(s3, name, compress):
    from utilspace.core._checkpoints.opening import open_reader
    from utilspace.core._formats.reader import Read

    save_tree(f"{s3}/{name}", tree_of(10), compress=compress)
    with open_reader(f"{s3}/{name}") as reader:
        list(reader.read_boxes([Read(key) for key in reader.specs]))
        assert sum(len(part.span) for part in reader._file._parts) < 100_000


@pytest.fixture(params=["one request", "parts"])
def large(request, monkeypatch):
    """A tree that is too large for memory, and perhaps for one request."""
    monkeypatch.setattr(writing, "MEMORY_BYTES", 1 << 20)
    if request.param == "parts":
        monkeypatch.setattr(writing, "SINGLE_BYTES", 1 << 20)
        monkeypatch.setattr(writing, "_PART_BYTES", 5 << 20)
        monkeypatch.setattr(writing, "_PARTS_AT_ONCE", 1)
    return {"a": np.arange(2_500_000), "b": np.ones(100)}


def test_a_large_file_goes_up_in_little_memory(root, large):
    store_of(root).list(root)
    tracemalloc.start()
    save_tree(join(root, "a.npz"), large)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < large["a"].nbytes
    check_equal(load_tree(join(root, "a.npz")), large)


def test_a_large_file_that_fails_leaves_the_old_one_and_no_parts(s3, wire, large):
    url, store = f"{s3}/a", store_of(s3)
    store.put(url, b"old")
    with pytest.raises(KeyboardInterrupt), store.replace(url, 12 << 20) as file:
        for _ in range(12):
            file.write(bytes(1 << 20))
        raise KeyboardInterrupt
    wire.fault = lambda request: (403, "AccessDenied") if request.method == "PUT" else None
    with pytest.raises(PermissionError, match=url):
        save_tree(url, large)
    assert store.get(url, 10) == b"old"
    client = pytest.importorskip("botocore.session").Session().create_client("s3")
    assert "Uploads" not in client.list_multipart_uploads(Bucket="tests", Prefix=url[11:])


def test_a_large_file_survives_dropped_requests(s3, wire, large):
    wire.spoil("PUT", "drop the reply", (503, "SlowDown"))
    save_tree(f"{s3}/a.safetensors", large)
    check_equal(load_tree(f"{s3}/a.safetensors"), large)


def test_rows_of_another_programs_safetensors_cost_their_own_bytes(s3, wire):
    array = np.arange(1 << 20, dtype="<i4").reshape(1024, 1024)
    entry = {"dtype": "I32", "shape": array.shape, "data_offsets": [0, array.nbytes]}
    header, url = json.dumps({"w": entry}).encode(), join(s3, "a.safetensors")
    store_of(s3).put(url, len(header).to_bytes(8, "little") + header + array.tobytes())
    with open_reader(url) as reader:
        wire.forget()
        [[rows]] = reader.read_boxes([Read("w", [Box((256, 0), (256, 1024))])])
    assert (rows.data == array[256:512]).all()
    assert (len(wire.requests), wire.bytes_fetched()) == (1, array.nbytes / 4)


@pytest.mark.filterwarnings("ignore:torch.distributed is", "ignore:TypedStorage")
def test_a_dcp_folder_is_fetched_once_and_in_few_requests(s3, wire, tmp_path):
    torch, dcp = pytest.importorskip("torch"), pytest.importorskip("torch.distributed.checkpoint")
    state = {"w": [torch.rand(n * 10_000) for n in range(1, 20)], "lr": dict.fromkeys("abcdefg", 1)}
    dcp.save(state, checkpoint_id=tmp_path)
    for path in tmp_path.iterdir():
        store_of(s3).put(join(s3, path.name), path.read_bytes())
    wire.forget()
    check_equal(load_tree(s3), state)
    assert wire.bytes_fetched() <= sum(path.stat().st_size for path in tmp_path.iterdir())
    assert len(wire.requests) < 15
