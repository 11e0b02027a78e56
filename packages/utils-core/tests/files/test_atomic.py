import errno
import io
import os
import shutil
import stat
import struct
import subprocess
import sys
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from utilspace.core import atomic_write


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "model.npz"
    path.write_text("old")
    return path


def write(path, text):
    with atomic_write(path) as file:
        file.write(text)


def contents(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="no proof of death without /proc")
@pytest.mark.parametrize("later", ["model.npz", "another"])
def test_a_later_write_removes_the_file_of_a_killed_writer_but_not_of_a_live_one(path, later):
    source = """if True:
        import sys
        from utilspace.core import atomic_write
        with atomic_write(sys.argv[1]) as file:
            print("half of the new", file=file, flush=True)
            input(file.name + "\\n")
    """
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", source, path], text=True, **pipes) as writer:
        temporary = writer.stdout.readline().strip()
        os.utime(temporary, (0, 0))
        write(path.parent / later, "old")
        assert os.path.exists(temporary)
        writer.kill()
    assert path.read_text() == "old"
    write(path.parent / later, "new")
    assert set(os.listdir(path.parent)) == {path.name, later}


@pytest.mark.parametrize("writer", ["", ".0123456789abcdef-1-1"], ids=["unknown", "elsewhere"])
@pytest.mark.parametrize(
    ("later", "hours", "stays"),
    [("model.npz", 0.9, True), ("model.npz", 1.1, False), ("b", 23, True), ("b", 25, False)],
)
def test_without_proof_of_death_a_temporary_file_goes_by_age(path, writer, later, hours, stays):
    leftover = path.with_name(f".model.npz.{zlib.crc32(b'model.npz'):08x}{'0' * 16}{writer}.tmp")
    unrelated = path.with_name(".model.npz.tmp")
    for file in leftover, unrelated:
        file.touch()
        os.utime(file, (0, time.time() - 3600 * hours))
    write(path.parent / later, "new")
    assert (leftover.exists(), unrelated.exists()) == (stays, True)


def test_a_large_directory_is_not_listed_for_every_write(path, monkeypatch):
    listings = []
    monkeypatch.setattr(os, "listdir", lambda _: listings.append(1) or ["name"] * 4000)
    for _ in range(10):
        write(path, "new")
    assert len(listings) == 2


def test_a_signal_handler_can_write_at_any_step_of_a_write(path):
    def profile(frame, event, function):  # Python runs handlers as a call returns
        if event == "c_return" and function.__module__ == "posix":
            write(path, "handler")
            assert path.read_text() == "handler"

    sys.setprofile(profile)
    try:
        write(path, "outer")
    finally:
        sys.setprofile(None)
    assert contents(path.parent) == {path.name: "handler"}


def test_an_open_reader_keeps_the_old_file(path):
    with path.open() as reader:
        write(path, "new")
        assert reader.read() == "old"


def test_racing_writers_never_mix(path):
    versions = [letter * 50_000 for letter in "abcdefgh"]

    def write_and_read(text):
        write(path, text)
        return path.read_text()

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(write_and_read, versions * 3)) <= set(versions)
    assert os.listdir(path.parent) == [path.name]


def test_data_is_synced_before_the_rename_and_the_directory_after(path, monkeypatch):
    synced = []

    def fsync(descriptor):
        status = os.fstat(descriptor)
        synced.append((stat.S_ISDIR(status.st_mode) or status.st_size, path.read_text()))

    monkeypatch.setattr(os, "fsync", fsync)
    write(path, "newer")
    assert synced == [(5, "old"), (True, "newer")]


@pytest.mark.parametrize("size", [200, 200_000], ids=["on closing", "on writing"])
def test_a_full_disk_keeps_the_old_file_and_leaves_nothing(path, run_python, size):
    source = """
        import resource, sys
        from utilspace.core import atomic_write
        usual = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, usual[1]))
        try:
            with atomic_write(sys.argv[1], "wb") as file:
                file.write(bytes(int(sys.argv[2])))
        except OSError as error:
            print(error.errno, error.filename)
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    """
    assert run_python(source, path, size) == f"{errno.EFBIG} {path}\n"
    assert contents(path.parent) == {path.name: "old"}


def test_a_full_disk_that_only_fsync_reports(path, monkeypatch):
    def fsync(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="No space left"):
        write(path, "new")
    assert contents(path.parent) == {path.name: "old"}


def test_a_new_file_follows_the_umask(tmp_path):
    usual = os.umask(0o027)
    try:
        write(tmp_path / "new", "new")
    finally:
        os.umask(usual)
    assert stat.S_IMODE((tmp_path / "new").stat().st_mode) == 0o640


@pytest.mark.parametrize("mode", [0o600, 0o666, 0o751])
def test_an_old_file_keeps_its_mode_and_owner(path, mode):
    if os.geteuid() == 0:
        os.chown(path, 1234, 5678)
    path.chmod(mode)
    old = path.stat()
    write(path, "new")
    new = path.stat()
    assert (new.st_mode, new.st_uid, new.st_gid) == (old.st_mode, old.st_uid, old.st_gid)


@pytest.mark.parametrize("target", ["model.npz", "not yet there"])
def test_a_symlink_is_written_through(path, target):
    link = path.parent / "links" / "latest"
    link.parent.mkdir()
    link.symlink_to(f"../{target}")
    write(link, "new")
    assert link.is_symlink()
    assert (path.parent / target).read_text() == "new"


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write(tmp_path / "pipe", "new")
        assert reader.read() == "new"


def test_a_read_only_file_is_refused(run_python):
    source = """
        import os, tempfile
        from utilspace.core import atomic_write
        user = os.geteuid()
        os.seteuid(user or 65534)  # root may write to anything
        with tempfile.TemporaryDirectory() as directory:
            os.umask(0o222)
            for text in "old", "new":
                try:
                    with atomic_write(directory + "/file") as file:
                        file.write(text)
                except PermissionError:
                    print("refused", text, os.listdir(directory))
        os.umask(0o022)
        os.seteuid(user)
    """
    assert run_python(source) == "refused new ['file']\n"


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt, FileNotFoundError])
def test_an_exception_keeps_the_old_file(path, error):
    with pytest.raises(error), atomic_write(path) as file:
        file.write("new")
        raise error
    assert contents(path.parent) == {path.name: "old"}


@pytest.mark.parametrize("name", ["absent/file", "folder", "absent/", "loop", "model.npz/file"])
def test_a_bad_path_fails_as_with_open(path, name):
    (path.parent / "folder").mkdir()
    (path.parent / "loop").symlink_to("loop")
    name = f"{path.parent}/{name}"
    with pytest.raises(OSError) as plain, open(name, "w"):
        pass
    with pytest.raises(plain.type) as ours:
        write(name, "new")
    assert str(ours.value) == str(plain.value)


@pytest.mark.parametrize("mode", ["a", "r", "rb+", "x", ""])
def test_other_modes_are_refused(path, mode):
    with pytest.raises(ValueError, match="expected the mode"), atomic_write(path, mode):
        pass


def test_the_file_is_seekable_and_may_be_closed_early(path):
    with atomic_write(path, "w+b") as file, io.TextIOWrapper(file, "ascii") as wrapper:
        wrapper.write("now")
        wrapper.seek(1)
        wrapper.write("e")
        assert wrapper.read() == "w"
    assert path.read_text() == "new"


def test_the_longest_name_and_a_change_of_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with atomic_write("x" * 255) as file:
        monkeypatch.chdir(tmp_path.parent)
        file.write("new")
    assert contents(tmp_path) == {"x" * 255: "new"}


def test_text_is_utf8_in_any_locale(path, run_python):
    source = """
        import sys
        from utilspace.core import atomic_write
        with atomic_write(sys.argv[1]) as file:
            file.write("\\xe9")
    """
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    run_python(source, path, env=os.environ | ascii_locale)
    assert path.read_bytes() == b"\xc3\xa9"


@pytest.mark.parametrize("path", ["/dev/stdout", "/dev/fd/1"])
def test_a_log_behind_a_descriptor_is_not_replaced(tmp_path, run_python, path):
    source = f"""
        import os
        from utilspace.core import atomic_write
        os.dup2(os.open("log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 1)
        with atomic_write({path!r}) as file:
            print("result", file=file)
        print("later")
    """
    run_python(source, cwd=tmp_path)
    assert (tmp_path / "log").read_text() == "result\nlater\n"


ACL = "system.posix_acl_access"


def set_acl(path, name=ACL):
    """user::rw-, user:65534:rw-, group::---, mask::rw-, other::---"""
    entries = [(1, 6, -1), (2, 6, 65534), (4, 0, -1), (16, 6, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, name, acl)
    except (AttributeError, OSError):
        pytest.skip("no POSIX ACLs here")
    return acl


def refuse(code):
    def call(*args):
        raise OSError(code, os.strerror(code))

    return call


def test_an_acl_is_kept(path):
    acl = set_acl(path)
    write(path, "new")
    assert os.getxattr(path, ACL) == acl


def test_an_acl_that_cannot_be_copied_leaves_the_group_no_access(path, monkeypatch):
    set_acl(path)
    monkeypatch.setattr(os, "setxattr", refuse(errno.EPERM))
    write(path, "new")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_default_acl_applies_to_new_files_only(path):
    path.chmod(0o640)
    set_acl(path.parent, "system.posix_acl_default")
    write(path, "new")
    write(path.parent / "new", "new")
    assert ACL not in os.listxattr(path) and stat.S_IMODE(path.stat().st_mode) == 0o640
    assert ACL in os.listxattr(path.parent / "new")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to any group")
def test_another_group_does_not_inherit_the_access_of_the_old_one(path, monkeypatch):
    os.chown(path, -1, 5678)
    path.chmod(0o664)
    monkeypatch.setattr(os, "fchown", refuse(errno.EPERM))
    write(path, "new")
    assert stat.S_IMODE(path.stat().st_mode) == 0o644


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (errno.ENOSYS, "cannot rename.* local disk"),
        (errno.EBUSY, "mount point.* mount its directory"),
        (errno.EPERM, "rename .* was refused.* new name"),
        (errno.EIO, "Input/output error$"),
    ],
)
def test_an_impossible_rename_says_what_to_do(path, monkeypatch, code, message):
    monkeypatch.setattr(os, "replace", refuse(code))
    with pytest.raises(OSError, match=message) as error:
        write(path, "new")
    assert (error.value.errno, contents(path.parent)) == (code, {path.name: "old"})


def test_a_file_that_is_bound_into_a_container(path):
    unshare = ["unshare", "-Urm"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("mount namespaces are not available")
    source = """if True:
        import subprocess
        from utilspace.core import atomic_write
        subprocess.run("mkdir ro; touch a ro/b; mount --bind -o ro ro ro", shell=True, check=True)
        for target in "a", "ro/b":
            subprocess.run(["mount", "--bind", "model.npz", target], check=True)
            try:
                with atomic_write(target):
                    pass
            except OSError as error:
                print(error)
    """
    command = [*unshare, sys.executable, "-c", source]
    bound, read_only = subprocess.check_output(command, cwd=path.parent, text=True).splitlines()
    assert bound.endswith("mount its directory instead: 'a'")
    assert read_only.endswith("mount the directory and not the file alone: 'ro/b'")
    assert path.read_text() == "old"


def test_a_file_system_without_fsync(path, monkeypatch):
    monkeypatch.setattr(os, "fsync", refuse(errno.EINVAL))
    write(path, "new")
    assert contents(path.parent) == {path.name: "new"}


def test_ctrl_c_just_as_the_temporary_file_is_made(tmp_path, monkeypatch):
    create = os.open

    def interrupted(*arguments):
        os.close(create(*arguments))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", interrupted)
        with pytest.raises(KeyboardInterrupt), atomic_write(tmp_path / "a"):
            pass
    assert not os.listdir(tmp_path)
