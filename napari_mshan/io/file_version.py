"""What tells that a file has changed, even if its date was restored."""

import ctypes
import sys
from pathlib import Path

type Version = tuple[int, int, int]


def file_version(path: Path) -> Version:
    """Its size, and the times at which it was last modified and last changed in any way."""
    status = path.stat()
    if sys.platform == "win32":
        return status.st_size, status.st_mtime_ns, _change_time(path)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


if sys.platform == "win32":
    import _winapi

    READ_ATTRIBUTES, SHARE_ALL, FOLDERS_TOO, BASIC_INFO = 0x80, 7, 0x02000000, 0

    def _change_time(path: Path) -> int:
        """Here `st_ctime` is the creation time. A drive that keeps no change time gives 0."""
        handle = _winapi.CreateFile(
            str(path), READ_ATTRIBUTES, SHARE_ALL, 0, _winapi.OPEN_EXISTING, FOLDERS_TOO, 0
        )
        times = (ctypes.c_int64 * 5)()  # FILE_BASIC_INFO
        ctypes.windll.kernel32.GetFileInformationByHandleEx(
            ctypes.c_void_p(handle), BASIC_INFO, times, ctypes.sizeof(times)
        )
        _winapi.CloseHandle(handle)
        return times[3]
