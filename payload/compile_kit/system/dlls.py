"""Reads Windows binaries: what they import, and which of it a clean machine would lack."""

import os
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pefile

from compile_kit.versions import Release

_X64 = 0x8664

VC_RUNTIME = re.compile(r"(msvcp140(_\w+)?|vcruntime140(_\w+)?|concrt140|vcomp140|vcamp140|vccorlib140)\.dll")

# A fixed list, never the host's System32: a DLL that happens to be on the build machine proves nothing.
_WINDOWS = """
    advapi32 avicap32 avrt bcrypt bcryptprimitives cabinet cfgmgr32 combase comctl32 comdlg32 credui crypt32 cryptui
    d2d1 d3d9 d3d11 d3d12 d3dcompiler_47 dbgeng dbghelp dcomp dnsapi dsound dwmapi dwrite dxcore dxgi dxva2 gdi32
    gdiplus glu32 hid imagehlp imm32 iphlpapi kernel32 kernelbase mf mfplat mfreadwrite mpr msi msimg32 msvcrt msvfw32
    mswsock ncrypt netapi32 normaliz ntdll odbc32 ole32 oleacc oleaut32 opengl32 pdh powrprof propsys psapi rpcrt4
    rstrtmgr secur32 setupapi shcore shell32 shlwapi ucrtbase urlmon user32 userenv usp10 uxtheme version winhttp
    wininet winmm wintrust wldap32 ws2_32 wsock32 wtsapi32
"""
_DRIVERS = "nvcuda nvml nvapi64 nvcuvid nvencodeapi64 opencl vulkan-1"
SYSTEM_DLLS = frozenset(f"{name}.dll" for name in f"{_WINDOWS} {_DRIVERS}".split()) | {"winspool.drv"}


@dataclass(frozen=True)
class Binary:
    path: Path
    imports: tuple[str, ...]
    linker: Release
    is_whole: bool


def read_binaries(folder: Path) -> Iterator[Binary]:
    """Every x64 program and library below `folder`. Wheels also carry launchers for ARM and 32-bit Windows."""
    for parent, _, names in os.walk(folder):
        for name in sorted(names):
            if name.lower().endswith((".dll", ".pyd", ".exe")) and (binary := read_binary(Path(parent, name))):
                yield binary


def read_binary(path: Path) -> Binary | None:
    """None if it is for another processor."""
    try:
        with closing(_Image(str(path), fast_load=True)) as image:
            if image.FILE_HEADER.Machine != _X64:
                return None
            directory = pefile.DIRECTORY_ENTRY["IMAGE_DIRECTORY_ENTRY_IMPORT"]
            image.parse_data_directories([directory], import_dllnames_only=True)
            imports = tuple(entry.dll.decode().lower() for entry in getattr(image, "DIRECTORY_ENTRY_IMPORT", ()))
            header = image.OPTIONAL_HEADER
            return Binary(path, imports, (header.MajorLinkerVersion, header.MinorLinkerVersion), image.is_whole())
    except pefile.PEFormatError:
        return Binary(path, (), (0, 0), is_whole=False)


def file_version(path: Path) -> Release:
    """Empty for a file that has none."""
    try:
        with closing(_Image(str(path), fast_load=True)) as image:
            image.parse_data_directories([pefile.DIRECTORY_ENTRY["IMAGE_DIRECTORY_ENTRY_RESOURCE"]])
            info = image.VS_FIXEDFILEINFO[0]
            return (*divmod(info.FileVersionMS, 1 << 16), info.FileVersionLS >> 16)
    except (pefile.PEFormatError, AttributeError):
        return ()


def section_of(path: Path, name: bytes) -> tuple[int, int] | None:
    """A section's offset and size in the file."""
    with closing(_Image(str(path), fast_load=True)) as image:
        sections = [section for section in image.sections if section.Name.rstrip(b"\0") == name]
        return (sections[0].PointerToRawData, sections[0].SizeOfRawData) if sections else None


def unresolved_imports(binaries: list[Binary], python_folder: Path) -> Iterator[tuple[Binary, str]]:
    """Packages add their own library folders at import, so any copy counts; but none does that for the VC++ runtime."""
    binaries = [binary for binary in binaries if binary.is_whole]
    anywhere = {binary.path.name.lower() for binary in binaries}
    placed = {(binary.path.parent, binary.path.name.lower()) for binary in binaries}
    for binary in binaries:
        for name in binary.imports:
            if VC_RUNTIME.fullmatch(name):
                found = (python_folder, name) in placed or (binary.path.parent, name) in placed
            else:
                found = name in anywhere or name in SYSTEM_DLLS or name.startswith(("api-ms-win-", "ext-ms-"))
            if not found:
                yield binary, name


class _Image(pefile.PE):
    def is_whole(self) -> bool:
        """Whether the file holds all of its sections. The padding after the last may be absent."""
        ends = [part.PointerToRawData + min(part.SizeOfRawData, part.Misc_VirtualSize) for part in self.sections]
        size = len(self.__data__)
        return len(ends) == self.FILE_HEADER.NumberOfSections and max(ends, default=0) <= size

    def close(self) -> None:
        """pefile's own runs a full garbage collection, which costs more than reading the file."""
        if hasattr(data := getattr(self, "__data__", None), "close"):
            data.close()  # type: ignore[union-attr]
