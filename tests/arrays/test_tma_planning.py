import ml_dtypes
import numpy as np
import pytest
from handmade import Handmade

import lanewise as lw


def host(shape, dtype="f4"):
    return lw.empty(shape, dtype, device="cpu")


def test_lists_come_out_in_the_drivers_order():
    array = host((5, 40, 64))[1:, :30, :48]
    plan = lw.tma_descriptor(
        array, [2, np.int64(8), 16], (1, 2, 99), swizzle=" 64b", l2_fetch_size=256, oob_fill=np.nan
    )
    assert (plan.data_type, plan.rank, plan.global_dims) == (7, 3, (48, 30, 4))
    assert plan.global_address == np.asarray(array).ctypes.data
    assert (plan.global_strides, plan.box_dims) == ((256, 10240), (16, 8, 2))
    assert plan.element_strides == (1, 2, 1)
    assert (plan.interleave, plan.swizzle, plan.l2_fetch_size, plan.oob_fill) == (0, 2, 3, 1)


def test_interleave_keeps_the_innermost_element_stride_and_frees_the_box():
    plan = lw.tma_descriptor(host((4, 4, 8)), (1, 1, 3), (1, 1, 2), interleave=32, swizzle="32B")
    assert (plan.interleave, plan.swizzle, plan.element_strides) == (2, 1, (2, 1, 1))


def test_data_types():
    dtypes = [*"u1 u2 u4 i4 u8 i8 f2 f4 f8 bfloat16 ?".split(), ml_dtypes.float8_e5m2]
    got = [lw.tma_descriptor(host(16, dtype), 16).data_type for dtype in dtypes]
    assert got == [*range(10), 0, 0]
    packed = lw.tma_descriptor(Handmade((4, 64), dtype=(17, 4, 16)), (2, 32))
    assert (packed.data_type, packed.global_strides) == (13, (32,))


def test_null_and_zero_strides_and_cuda_tensors_need_no_gpu():
    tensor = Handmade((2, 3, 8), version=(1, 1), device=(2, 0), byte_offset=16)
    plan = lw.tma_descriptor(tensor, (1, 1, 4), swizzle="128B_atom_32B_flip_8B")
    assert (plan.global_strides, plan.swizzle) == ((32, 96), 5)
    assert plan.global_address == tensor.memory.ctypes.data + 16 and tensor.deletions == 0
    assert lw.tma_descriptor(Handmade((2**32, 8), (0, 1)), (256, 4)).global_strides == (0,)


def test_encoding_needs_a_cuda_tensor():
    with pytest.raises(ValueError, match="CUDA memory"):
        lw.tma_descriptor(host(16), [4]).encode()


BROKEN_RULES = [
    ("device type 4", Handmade((8,), device=(4, 0)), [4], {}),
    ("int8; view it as uint8", host(16, "i1"), [16], {}),
    ("no dtype for int16", host(16, "i2"), [16], {}),
    ("no dtype for complex64", host(16, "c8"), [16], {}),
    ("no dtype for DLPack code 15", Handmade((8,), dtype=(15, 6, 1)), [4], {}),
    ("1 lane", Handmade((8,), dtype=(2, 32, 2)), [4], {}),
    ("16 if it has 4 bits", Handmade((64,), dtype=(1, 4, 1)), [32], {}),
    ("rank must be from 1 to 5, not 0", host(()), [], {}),
    ("rank must be from 1 to 5, not 6", host((4,) * 6), [4] * 6, {}),
    ("at least 3", host((4, 4)), [4, 4], {"interleave": 16}),
    ("NULL data", Handmade((8,), data=None), [4], {}),
    ("aligned to 16", host(16)[1:], [4], {}),
    ("aligned to 32", host((2, 2, 16))[..., 4:], [1, 1, 4], {"interleave": 32, "swizzle": 32}),
    ("extent of axis 0", host((0, 4)), [1, 4], {}),
    ("extent of axis 1", Handmade((1, 2**32 + 4)), [1, 4], {}),
    ("axis 0 must be even", Handmade((33,), dtype=(1, 4, 16)), [32], {}),
    ("NULL strides", Handmade((4, 4), version=(1, 2)), [1, 4], {}),
    ("axis 1, the innermost", host((8, 8)).T, [4, 4], {}),
    ("axis 0 must be 0 or at least", host((4, 4, 4)).transpose(1, 0, 2), [1, 1, 4], {}),
    ("axis 0 must be 0 or at least", host((4, 4))[::-1], [1, 4], {}),
    ("axis 0 must be a multiple of 16 bytes, not 20", host((4, 5)), [1, 4], {}),
    (
        "axis 1 must be a multiple of 32",
        host((2, 2, 4)),
        [1] * 3,
        {"interleave": 32, "swizzle": 32},
    ),
    ("axis 0 must be below", Handmade((2, 4), (2**38, 1)), [1, 4], {}),
    ("one box size for each", host((4, 4)), [4], {}),
    ("box size of axis 0 must be from 1 to 4", host((4, 4)), [5, 4], {}),
    ("box size of axis 0 must be from 1 to 4", host((4, 4)), [0, 4], {}),
    ("box size of axis 1 must be from 1 to 256", host((4, 512)), [1, 260], {}),
    ("shared memory", host((256, 256)), [256, 256], {}),
    ("axis 1 must make a multiple of 16", host((4, 8)), [1, 6], {}),
    ("swizzle's 32 bytes", host(64), [12], {"swizzle": 32}),
    ("swizzle's 128 bytes", host(64), [36], {"swizzle": "128B_atom_64B"}),
    ("one element stride for each", host((4, 4)), [1, 4], {"element_strides": [1]}),
    ("stride of axis 0 must be from 1 to 8", host((16, 4)), [1, 4], {"element_strides": [9, 1]}),
    ("stride of axis 0 must be from 1 to 2", host((2, 4)), [1, 4], {"element_strides": [3, 1]}),
    ("needs the 32B swizzle", host((2, 2, 8)), [1, 1, 8], {"interleave": "32B"}),
    ("swizzle must be one of", host(4), [4], {"swizzle": 16}),
    ("swizzle must be one of", host(4), [4], {"swizzle": 3.2}),
    ("floating-point", host(16, "?"), [16], {"oob_fill": "NaN"}),
    ("floating-point", host(16, "i4"), [16], {"oob_fill": "NaN"}),
]


@pytest.mark.parametrize(
    "words, tensor, box, options", BROKEN_RULES, ids=lambda x: x if type(x) is str else ""
)
def test_broken_rule_is_named(words, tensor, box, options):
    with pytest.raises(ValueError, match=words):
        lw.tma_descriptor(tensor, box, **options)
