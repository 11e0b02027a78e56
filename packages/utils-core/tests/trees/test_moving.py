import collections

from utilspace.core.backend import move_objects


class Graph:
    def to(self, device, non_blocking=False):
        return device, non_blocking


class Encoding(collections.UserDict):
    def to(self, device):
        self["device"] = device


class Config(dict):
    __getattr__ = dict.__getitem__


def test_only_instances_with_a_to_method_move_themselves():
    encoding = Encoding(ids=1)
    tree = [Graph(), encoding, Config(depth=2), Graph]
    moved = move_objects(tree, "gpu", True, lambda leaf: [leaf])
    assert moved == [("gpu", True), {"ids": 1, "device": "gpu"}, {"depth": [2]}, [Graph]]
    assert encoding == {"ids": 1}
