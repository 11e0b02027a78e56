"""What PyInstaller bundles with `utilspace.autograd`."""

from utilspace.core._python.pyinstaller import hook as hook
