import os
import stat
import struct
import sys

import pytest

from utilspace.core import atomic_write
from utilspace.core._files.permissions import as_private_as, make_folder, narrow

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")


@pytest.fixture(autouse=True)
def usual_umask():
    old = os.umask(0o022)
    yield
    os.umask(old)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").touch()
    return tmp_path / "source"


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def copy(target, *sources):
    """Return the mode of a copy, which it must have had before its first byte was written."""
    with as_private_as(*sources), atomic_write(target) as file:
        at_first = mode_of(file.name)
    assert mode_of(target) == at_first
    return at_first


@pytest.mark.parametrize(
    ("mode", "file", "folder"),
    [
        (0o600, 0o600, 0o700),
        (0o400, 0o600, 0o700),
        (0o640, 0o640, 0o750),
        (0o444, 0o644, 0o755),
        (0o777, 0o644, 0o755),
    ],
    ids=oct,
)
def test_a_copy_is_no_more_open_than_its_source_or_the_umask(tmp_path, source, mode, file, folder):
    source.chmod(mode)
    assert copy(tmp_path / "copy", source) == file
    with as_private_as(source):
        make_folder(tmp_path / "a" / "b")
    assert (mode_of(tmp_path / "a"), mode_of(tmp_path / "a" / "b")) == (0o755, folder)


def test_the_most_private_source_decides_and_only_within_the_block(tmp_path, source):
    (tmp_path / "run").mkdir(0o700)
    assert copy(tmp_path / "first", source, tmp_path / "run") == 0o600
    assert copy(tmp_path / "second", source, "s3://bucket/run") == 0o644


@pytest.mark.parametrize(("mode", "old"), [(0o600, 0o644), (0o644, 0o600)], ids=oct)
def test_a_replaced_file_is_narrowed_but_never_widened(tmp_path, source, mode, old):
    (tmp_path / "copy").touch(old)
    source.chmod(mode)
    assert copy(tmp_path / "copy", source) == 0o600


@pytest.mark.parametrize(
    ("mode", "expected"), [(0o700, 0o600), (0o744, 0o600), (0o750, 0o640), (0o711, 0o644)], ids=oct
)
def test_a_closed_folder_above_the_source_counts_outside_it(tmp_path, mode, expected):
    source = tmp_path / "home/runs/source"
    source.parent.mkdir(parents=True)
    source.touch()
    (tmp_path / "home").chmod(mode)
    (tmp_path / "link").symlink_to(source)
    (tmp_path / "home/out").symlink_to(tmp_path)
    for name in "old", "made":
        (tmp_path / name).touch()
    narrow(str(tmp_path / "made"), str(source))
    assert mode_of(tmp_path / "made") == expected
    for target in "new", "old", "home/out/other":
        assert copy(tmp_path / target, tmp_path / "link") == expected
    for _ in "new", "replaced":
        assert copy(tmp_path / "home/copy", source, tmp_path / "home") == 0o644


def test_another_group_gets_only_what_everybody_had(tmp_path, source, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("elsewhere a new file has its folder's group")
    source.chmod(0o640)
    monkeypatch.setattr(os, "getegid", lambda: source.stat().st_gid + 1)
    assert copy(tmp_path / "copy", source) == 0o600


@pytest.mark.parametrize("kind", ["access", "default"])
def test_the_mask_of_an_acl_is_not_taken_for_the_group(tmp_path, source, kind):
    owner, one_user, group, mask, others = (1, 6), (2, 4), (4, 0), (16, 4), (32, 0)
    entries = [
        struct.pack("<HHI", *entry, 4321) for entry in (owner, one_user, group, mask, others)
    ]
    source.chmod(0o640)
    try:
        path = source if kind == "access" else tmp_path
        os.setxattr(path, f"system.posix_acl_{kind}", struct.pack("<I", 2) + b"".join(entries))
    except (AttributeError, OSError):
        pytest.skip("needs POSIX ACLs")
    assert copy(tmp_path / "copy", source) == 0o600
