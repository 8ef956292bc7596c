"""DLPack tensors and producers built by hand, with deleters that count their calls."""

import ctypes as c

import numpy as np

FLOAT32 = (2, 32, 1)
Deleter = c.CFUNCTYPE(None, c.c_void_p)


def _python_api(name, result, *args):
    return c.PYFUNCTYPE(result, *args)((name, c.pythonapi))


new_capsule = _python_api("PyCapsule_New", c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)
capsule_address = _python_api("PyCapsule_GetPointer", c.c_void_p, c.py_object, c.c_char_p)
capsule_name = _python_api("PyCapsule_GetName", c.c_char_p, c.py_object)
rename_capsule = _python_api("PyCapsule_SetName", c.c_int, c.py_object, c.c_char_p)


class Tensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device", c.c_int32 * 2),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


class Legacy(c.Structure):
    _fields_ = (("tensor", Tensor), ("context", c.c_void_p), ("deleter", Deleter))


class Versioned(c.Structure):
    _fields_ = (
        ("version", c.c_uint32 * 2),
        ("context", c.c_void_p),
        ("deleter", Deleter),
        ("flags", c.c_uint64),
        ("tensor", Tensor),
    )


def look_inside(capsule):
    """The structure of a capsule, which must stay alive."""
    name = capsule_name(capsule)
    kind = Versioned if name == b"dltensor_versioned" else Legacy
    return kind.from_address(capsule_address(capsule, name))


_KEPT = []  # A deleter may run after the test that made it has ended.


class Handmade:
    """A producer over `memory`, 0, 1, 2... A `version` of None makes legacy capsules."""

    def __init__(
        self, shape, strides=None, version=(1, 0), dtype=FLOAT32, flags=0, device=(1, 0), **fields
    ):
        raw = np.empty(80, np.float32)
        self.memory = raw[-raw.ctypes.data % 64 // 4 :][:64]
        self.memory[:] = np.arange(64)
        self.deletions, self.device, self.streams = 0, device, []
        self.name = b"dltensor_versioned" if version else b"dltensor"
        self.managed = Versioned(version, flags=flags) if version else Legacy()
        self.managed.deleter = Deleter(self._delete)
        lists = [None if x is None else (c.c_int64 * len(x))(*x) for x in (shape, strides)]
        self.managed.tensor = Tensor(
            self.memory.ctypes.data, device, len(shape or ()), *dtype, *lists
        )
        for name, value in fields.items():
            setattr(self.managed.tensor, name, value)
        _KEPT.append(self)

    def _delete(self, _):
        self.deletions += 1

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, stream=None, **options):
        self.streams.append(stream)
        return new_capsule(c.addressof(self.managed), self.name, None)


Take = c.PYFUNCTYPE(c.c_int, c.py_object, c.POINTER(c.c_void_p))
WorkStream = c.PYFUNCTYPE(c.c_int, c.c_int32, c.c_int32, c.POINTER(c.c_void_p))
EXCHANGE_STREAM = 0x7000


class ExchangeApi(c.Structure):
    _fields_ = (
        ("version", c.c_uint32 * 2),
        ("previous", c.c_void_p),
        ("allocate", c.c_void_p),
        ("take", Take),
        ("give", c.c_void_p),
        ("borrow", c.c_void_p),
        ("work_stream", WorkStream),
    )


def _take(producer, out):
    producer.takes += 1
    out[0] = c.addressof(producer.managed)
    return 0


def _work_stream(device_type, index, out):
    out[0] = EXCHANGE_STREAM
    return 0


_API_NAME = b"dlpack_exchange_api"  # A capsule only borrows its name.
_KNOWN = ExchangeApi((1, 3), take=Take(_take), work_stream=WorkStream(_work_stream))
_FUTURE = ExchangeApi((2, 0), c.addressof(_KNOWN))


class Exchanged(Handmade):
    """Also offers the C exchange API, behind a table of a later major version."""

    takes = 0
    __dlpack_c_exchange_api__ = new_capsule(c.addressof(_FUTURE), _API_NAME, None)
