"""Lets `pickle` load three classes that utils-core 1.0 stored under their private modules."""

import sys

from ._returnn import behavior_version, engine, versions

sys.modules[f"{__name__}.behavior_version"] = behavior_version
sys.modules[f"{__name__}.engine"] = engine
sys.modules[f"{__name__}.versions"] = versions
