"""Optional dependencies, and the versions of what is installed."""

from importlib import import_module
from types import ModuleType

EXTRAS = {
    "h5py": "hdf5",
    "cloudpickle": "pickle",
    "isal": "fast",
    "rapidfuzz": "wer",
    "obstore": "cloud",
    "botocore": "cloud",
    "tensorstore": "orbax",
}
"""The extra that brings each optional dependency."""


def import_extra(module: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra provides it for `purpose`."""
    package = module.partition(".")[0]
    try:
        import_module(package)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise  # installed but broken: the advice below would mislead
        # The advice names the dependency, since "utils-core" on PyPI is not this project.
        raise ModuleNotFoundError(
            f"{purpose} needs {package}, which is not installed. It comes with the "
            f"{EXTRAS[package]!r} extra of utilspace, or with: pip install {package}",
            name=package,
        ) from None
    return import_module(module)


def installed_version(distribution: str) -> str | None:
    """Return the version of a distribution, or None if it is not installed."""
    from importlib import metadata

    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def member_versions(member: str) -> dict[str, str]:
    """Return the version of a member such as "core" under each name that it is installed by."""
    from importlib import metadata

    versions: dict[str, str] = {}
    for name in (f"utilspace-{member}", f"utils-{member}"):
        for found in metadata.distributions(name=name):
            # An unrelated project on PyPI has the name utils-core too.
            if "utilspace" in (found.read_text("METADATA") or ""):
                versions.setdefault(name, found.version)
    return versions


def core_version() -> str:
    """Return the version of core; "0.0+unknown" for a copy that was never installed."""
    return next(iter(member_versions("core").values()), "0.0+unknown")
