"""The npz engine: `reading` and `writing` are its front, and the other modules its layers."""

from .. import parallel as pipeline  # noqa: F401  (the former name)
