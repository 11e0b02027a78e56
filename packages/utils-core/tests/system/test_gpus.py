import pytest

from utilspace import core
from utilspace.core._system import gpus

pytestmark = pytest.mark.usefixtures("set_job")

LISTING = """\
GPU 0: A100 (80GB) (UUID: GPU-aa11)
  MIG 1g.5gb      Device  0: (UUID: MIG-cc33)
  MIG 1g.5gb      Device  1: (UUID: MIG-dd44)
GPU 1: T4 (UUID: GPU-ab22)
Unable to determine the device handle for gpu 0000:3B:00.0: Unknown Error"""
A100, T4 = "A100 (80GB)", "T4"


@pytest.fixture
def calls(fake_program, tmp_path):
    fake_program("nvidia-smi", f"echo \"$@\" >> '{tmp_path}/calls'; echo '{LISTING}'")
    yield tmp_path / "calls"
    core.set_global_config(None)


def test_cards_are_listed_once(calls):
    core.get_gpu_names().clear()
    assert core.get_gpu_names() == [A100, T4]
    assert core.get_num_gpu_devices() == (core.get_number_available_cpus(), 2)
    assert core.have_gpu() is True
    assert calls.read_text() == "-L\n"


def test_visible_devices(calls, set_job):
    for selection, names in {
        "": [],
        "1, 0": [T4, A100],
        "1,-1,0": [T4],
        "0,2,1": [A100],
        "0,GPU-aa,1": [A100],
        "0,0": [],
        "1,0,7,+1": [],
        "1,x,1": [T4],
        "1gpu,00": [T4, A100],
        "GPU-aa,GPU-aa11": [],
        "GPU-ab,0": [T4],
        "GPU-ab,GPU-aa11": [T4, A100],
        "GPU-a": [],
        "none": [],
        "MIG-dd44": [A100],
        "MIG-GPU-aa11/1/0": ["MIG device"],
    }.items():
        set_job(CUDA_VISIBLE_DEVICES=selection)
        assert core.get_gpu_names() == names, selection


@pytest.mark.parametrize(
    ("device", "looks"),
    [
        ("cpu", False),
        (["cpu", "mps"], False),
        (["cpu", "gpu0"], True),
        ("cuda:1", True),
        ("all", True),
    ],
)
def test_the_config_may_rule_gpus_out(calls, device, looks):
    core.set_global_config({"device": device})
    assert core.have_gpu() is calls.exists() is looks


@pytest.mark.parametrize("script", ["echo no driver >&2; exit 9", "sleep 600", None])
def test_no_answer_means_no_gpus(fake_program, set_job, monkeypatch, tmp_path, capfd, script):
    monkeypatch.setattr(gpus, "_TIMEOUT", 0.1)
    set_job(CUDA_VISIBLE_DEVICES="MIG-cc33")
    if script:
        fake_program("nvidia-smi", script)
    else:
        set_job(PATH=tmp_path)
    assert core.get_gpu_names() == []
    assert capfd.readouterr() == ("", "")
