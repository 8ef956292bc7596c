"""Makes a page of memory crash whatever touches it."""

import ctypes
import mmap
import sys

PAGE_NOACCESS = 1


def forbid_page(address):
    page = ctypes.c_void_p(address), ctypes.c_size_t(mmap.PAGESIZE)
    if sys.platform == "win32":
        earlier = ctypes.byref(ctypes.c_ulong())
        assert ctypes.windll.kernel32.VirtualProtect(*page, PAGE_NOACCESS, earlier)
    else:
        assert ctypes.CDLL(None).mprotect(*page, 0) == 0
