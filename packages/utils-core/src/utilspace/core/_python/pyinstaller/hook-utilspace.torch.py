"""What PyInstaller bundles with `utilspace.torch`."""

from utilspace.core._python.pyinstaller import hook as hook
