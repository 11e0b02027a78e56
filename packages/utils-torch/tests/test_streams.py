from types import SimpleNamespace

import pytest
import torch

from utilspace.torch import get_default_device, get_or_init_stream, has_compute_capability


def test_each_name_has_one_stream(monkeypatch):
    monkeypatch.setattr(torch.cuda, "Stream", SimpleNamespace)
    first = get_or_init_stream("stand-in", priority=-5)
    assert get_or_init_stream(id="stand-in") is first
    assert (first.priority, get_or_init_stream("another stand-in").priority) == (-5, 0)


def test_capabilities_compare_as_versions(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (9, 0))
    asked = [(8, 9), (9, 0), (9, 1), (10, 0)]
    assert [has_compute_capability(*pair) for pair in asked] == [True, True, False, False]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_without_cuda():
    assert has_compute_capability(0, 0) is False
    with pytest.raises(RuntimeError):
        get_or_init_stream("copies")


@pytest.mark.gpu("torch")
def test_on_a_gpu():
    assert get_default_device() == torch.device("cuda")
    major, minor = torch.cuda.get_device_capability()
    assert has_compute_capability(major, minor)
    assert not has_compute_capability(major, minor + 1)
    stream = get_or_init_stream("copies")
    assert stream is get_or_init_stream("copies")
    assert stream != torch.cuda.default_stream()
