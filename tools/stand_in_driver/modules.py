"""The stand-in driver's half in Python, which `cuInit` runs: it turns a cubin into a host library.

NVRTC really compiles each program. Its source then rides behind the cubin, through any cache, and
is compiled again for the host when the cubin is loaded.
"""

import ctypes
import json
import os
import re
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from cuda.bindings import nvrtc

HERE = Path(os.environ["STAND_IN_MODULES"]).parent
MARK = b"\0the source, for the stand-in driver\0"
INVALID_IMAGE, NO_BINARY_FOR_GPU = 200, 209
MAX_THREADS = 1024

ELF_HEADER = struct.Struct("<32xQQ6xHHHHH")
SECTION = struct.Struct("<II16xQQ24x")
NO_BITS = 8
STRING = r'"(?:[^"\\]|\\.)*"'
PARENTHESES = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
OPERAND = rf"{STRING}\s*({PARENTHESES})"
OPERANDS = rf"(?:{OPERAND}|{STRING}|[\s:,])*"
ASM = re.compile(rf"\basm\s*(?:volatile\s*)?\(\s*((?:{STRING}\s*)+)({OPERANDS})\)")
KERNEL = re.compile(r"__global__[^;{]*?(?:__launch_bounds__\((\d+)[^)]*\))?\s*\b(\w+)\s*\((?!\d)")
DYNAMIC_SHARED = re.compile(r"extern\s+__shared__\s+([\w\s]+?)\s+(\w+)\s*\[\s*\][^;]*;")
COMPILER = "c++ -std=c++17 -w -pipe -fPIC -shared -nostdlib -fsanitize=thread -fno-exceptions"
SEMANTICS = "-ffp-contract=off -fno-builtin -fno-gnu-unique -fno-threadsafe-statics -fno-rtti"

programs = {}  # What NVRTC was told of each live one, by its handle.


def after(name):
    """Has the function see the results and arguments of each call of an NVRTC function."""
    real = getattr(nvrtc, name)

    def install(observe):
        setattr(nvrtc, name, lambda *args: observe(real(*args), *args))

    return install


@after("nvrtcCreateProgram")
def _(results, source, *rest):
    programs[int(results[1] or 0)] = {"source": os.fsdecode(source), "names": {}}
    return results


@after("nvrtcAddNameExpression")
def _(results, program, expression):
    programs[int(program)]["names"][os.fsdecode(expression)] = None
    return results


@after("nvrtcCompileProgram")
def _(results, program, count, options):
    known = programs[int(program)]
    known["options"] = [os.fsdecode(option) for option in options]
    for expression in () if results[0] else known["names"]:
        _, lowered = nvrtc.nvrtcGetLoweredName(program, os.fsencode(expression))
        known["names"][expression] = os.fsdecode(lowered)
    return results


def trailer(program):
    return MARK + json.dumps(programs[int(program)]).encode() + b"\0"


@after("nvrtcGetCUBINSize")
def _(results, program):
    status, size = results
    return status, size and size + len(trailer(program))


@after("nvrtcGetCUBIN")
def _(results, program, cubin):
    address, text = nvrtc_buffer_address(cubin), trailer(program)
    if not results[0] and len(cubin) > len(text):
        ctypes.memmove(address + read_elf(address)[0], text, len(text))
    return results


def nvrtc_buffer_address(buffer):
    """The bindings also write into `bytes`."""
    if isinstance(buffer, bytes):
        return ctypes.cast(buffer, ctypes.c_void_p).value
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


def read_elf(address):
    """A cubin's length, and the size of each section by name."""
    header = ELF_HEADER.unpack(ctypes.string_at(address, ELF_HEADER.size))
    segments_at, sections_at, segment_size, segments, section_size, count, names_index = header
    table = ctypes.string_at(address + sections_at, section_size * count)
    sections = list(SECTION.iter_unpack(table))
    names = address + sections[names_index][2]
    ends = [offset + size for _, kind, offset, size in sections if kind != NO_BITS]
    length = max(segments_at + segment_size * segments, sections_at + len(table), *ends)
    return length, {ctypes.string_at(names + name).decode(): size for name, _, _, size in sections}


def call_for(statement):
    """`mov.u32 %0, %%laneid;` becomes `ptx::mov_u32_laneid(...)`, which kernel.h defines."""
    text = re.sub(r'"\s*"|\\[nt]|^"|"\s*$', " ", statement[1])
    opcodes = re.findall(r"(?:^|[;{}])[\s{}]*([a-z][\w.:]*)(?=[\s;])", text)
    name = re.sub(r"\W+", "_", "_".join(opcodes + re.findall(r"%%(\w+)", text)))
    return f"ptx::{name}({', '.join(re.findall(OPERAND, statement[2]))})"


def host_source(program, sections):
    source = ASM.sub(call_for, program["source"])
    source = DYNAMIC_SHARED.sub(r"auto \2 = (\1*)stand_in::where().dynamic_shared;", source)
    plain = KERNEL.findall(source)
    kernels = {name: (f"&{name}", bound) for bound, name in plain if f".text.{name}" in sections}
    kernels |= {
        lowered: (expression, "")
        for expression, lowered in program["names"].items()
        if f".text.{lowered}" in sections
    }
    for name, (expression, bound) in kernels.items():
        shared = sections.get(f".nv.shared.{name}", 0)
        if shared and architecture_of(program) >= 90:
            shared -= 1024  # The section then holds what the system reserves, too.
        source += (
            f'\nextern "C" const stand_in::Description stand_in_function_{name} = '
            f"{{&stand_in::Caller<{expression}>::description, {bound or MAX_THREADS}, {shared}}};"
        )
    return source


def architecture_of(program):
    return int(re.search(r"\bsm_(\d+)", " ".join(program["options"]))[1])


def load(cubin, architecture, library):
    if ctypes.string_at(cubin, 4) != b"\x7fELF":
        return refuse("it runs only cubins, and this image is none")
    length, sections = read_elf(cubin)
    if ctypes.string_at(cubin + length, len(MARK)) != MARK:
        return refuse("this cubin was not compiled by NVRTC under the stand-in, after cuInit")
    program = json.loads(ctypes.string_at(cubin + length + len(MARK)))
    wanted = architecture_of(program)
    if wanted // 10 != architecture // 10 or wanted > architecture:
        return NO_BINARY_FOR_GPU
    flags = [option for option in program["options"] if option.startswith(("-D", "-I"))]
    flags += [f"-D__CUDA_ARCH__={wanted}0", "-include", HERE / "kernel.h"]
    flags += ["-DSTAND_IN_FAST_MATH"] * ("--use_fast_math" in program["options"])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "module.so")
        files = ["-o", path, "-x", "c++", "-", "-lgcc"]
        command = [*COMPILER.split(), *SEMANTICS.split(), *flags, *files]
        source = os.fsencode(host_source(program, sections))
        done = subprocess.run(command, input=source, capture_output=True)
        if done.returncode:
            return refuse(f"the host cannot compile this module:\n{os.fsdecode(done.stderr)}")
        library[0] = ctypes.CDLL(path)._handle
    return 0


def refuse(reason):
    print(f"stand-in driver: {reason}", file=sys.stderr)
    return INVALID_IMAGE


def install():
    pointer = ctypes.c_void_p

    @ctypes.CFUNCTYPE(ctypes.c_int, pointer, ctypes.c_int, ctypes.POINTER(pointer))
    def load_or_refuse(*args):
        try:
            return load(*args)
        except Exception as error:  # It cannot pass through the driver.
            return refuse(repr(error))

    nvrtc.stand_in_loader = load_or_refuse  # That keeps it alive.
    slot = pointer.in_dll(ctypes.CDLL("libcuda.so.1"), "stand_in_load")
    slot.value = ctypes.cast(load_or_refuse, pointer).value


install()
