"""What every kind of store does alike."""

import pytest

from utilspace.core._stores import lease
from utilspace.core._stores.lookup import join, store_of


@pytest.fixture
def store(root):
    return store_of(root)


def content(store, path):
    return store.get(path, 100)


def test_a_folder_lists_its_files_and_folders_and_no_more(store, root):
    assert (store.list(join(root, "run")), store.is_folder(join(root, "run"))) == ([], False)
    for name in "run/a", "run/step/b", "run/step/c", "run2/d":
        store.put(join(root, name), b"")
    assert sorted(store.list(join(root, "run"))) == ["a", "step"]
    assert store.is_folder(join(root, "run/step"))
    assert not store.is_folder(join(root, "run/a"))


def test_any_range_can_be_read(store, root):
    path, buffer = join(root, "new/a"), memoryview(bytearray(b"01234"))
    with store.create(path, 10) as file:
        file.write(buffer)
        buffer[:] = b"56789"
        file.write(buffer)
    with store.open(path) as blob:
        blob.expect([range(2, 7)])
        assert (blob.size, blob.read_into(buffer, 2), buffer) == (10, 5, b"23456")
        assert (blob.read_into(buffer, 8), buffer[:2]) == (2, b"89")
        assert blob.read_into(buffer, 10) == blob.read_into(buffer, 99) == 0
        blob.stream.seek(-3, 2)
        assert blob.stream.read() == b"789"


def test_a_file_is_replaced_whole_or_not_at_all(store, root):
    path = join(root, "a")
    for data in b"first", b"second":
        with store.replace(path) as file:
            file.write(data)
    with pytest.raises(KeyError), store.replace(path) as file:
        file.write(b"third")
        raise KeyError
    assert (content(store, path), store.list(root)) == (b"second", ["a"])


def test_what_is_deleted_is_gone_and_what_is_gone_can_be_deleted(store, root):
    folder = join(root, "step")
    for name in "ab":
        store.put(join(folder, name), name.encode())
    store.delete(folder, ["a", "never there"])
    store.prune(folder)
    with pytest.raises(FileNotFoundError):
        store.open(join(folder, "a"))
    assert content(store, join(folder, "b")) == b"b"
    store.delete(folder, ["b"])
    store.prune(folder)
    assert store.list(root) == []


@pytest.fixture
def leases(store, root, monkeypatch):
    monkeypatch.setattr(lease, "PATIENCE", 0.5)
    pair = store.lease(root), store.lease(root)
    yield pair
    for each in pair:
        each.release()


def test_a_lease_has_one_holder_at_a_time(leases):
    first, second = leases
    first.take()
    with pytest.raises(RuntimeError, match="another job is writing"):
        second.take()
    with pytest.raises(lease.LeaseLostError):
        second.confirm()
    first.confirm()
    first.release()
    second.take()
    with pytest.raises(lease.LeaseLostError):
        first.confirm()


def test_a_holder_that_was_taken_for_dead_changes_nothing(store, root, leases):
    (first, second), path = leases, join(root, "a")
    first.take()
    first.put(path, b"first")
    while not second._claim(second.watch()):  # as after a long silence
        pass
    second.put(path, b"second")
    for change in lambda: first.put(path, b"late"), lambda: first.remove(path):
        with pytest.raises(lease.LeaseLostError):
            change()
    first.release()
    assert content(store, path) == b"second"
    for _ in range(2):
        second.remove(path)
    assert "a" not in store.list(root)
