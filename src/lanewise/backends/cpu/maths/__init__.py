"""Library maths as vector code."""

from lanewise import ir


def lower_maths(kernel: ir.Function, fastmath: bool) -> ir.Function:
    return kernel
