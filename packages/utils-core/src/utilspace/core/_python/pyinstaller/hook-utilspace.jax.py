"""What PyInstaller bundles with `utilspace.jax`."""

from utilspace.core._python.pyinstaller import hook as hook
