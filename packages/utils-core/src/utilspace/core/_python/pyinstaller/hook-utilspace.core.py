"""What PyInstaller bundles with `utilspace.core`."""

from utilspace.core._python.pyinstaller import hook as hook
