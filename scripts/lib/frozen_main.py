"""Where comfy-bundle.exe starts."""

import ctypes
import os
import sys

from comfy_bundle.cli import main

if sys.platform == "win32":
    # Child processes inherit PyInstaller's DLL folder, whose VC++ runtime would hide one that a bundle lacks.
    os.add_dll_directory(os.path.dirname(__file__))
    ctypes.windll.kernel32.SetDllDirectoryW(None)

sys.exit(main())
