"""What the backend distributions need from core and their users do not.

This module is between our own distributions, and no promise to users. It changes with core's major
version, which each backend bounds.
"""

from ._python import lazy as _lazy

__getattr__, __dir__, __all__ = _lazy.lazy_exports(__name__, __file__)
