"""`ElementwiseKernel`: a thread for each item."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise import limits
from lanewise.errors import CompileError, LaunchError
from lanewise.stand_ins.cupy.kernels import compiling, operands, parameters
from lanewise.stand_ins.cupy.kernels.operands import Operand, numbered
from lanewise.stand_ins.cupy.kernels.parameters import Arguments, Dtype, Shape

_SHORTEST_ROW = 32  # With shorter rows, threads are better spread over all items, and divide.
_THREAD = "ptrdiff_t(blockIdx.x) * blockDim.x + threadIdx.x"


class Generated:
    """What elementwise and reduction kernels share: code for each set of types and layouts."""

    def __init__(
        self, in_params: str, out_params: str, name: str, preamble: str, options: Any
    ) -> None:
        self.name = self.__name__ = parameters.checked_name(name)
        self.in_params = parameters.parse(in_params, True)
        self.out_params = parameters.parse(out_params, False)
        self.params = self.in_params + self.out_params
        self.nin, self.nout, self.nargs = (
            len(self.in_params),
            len(self.out_params),
            len(self.params),
        )
        self.preamble, self.options = preamble, tuple(options)
        self._kernels: dict[tuple[Any, ...], Any] = {}
        self._cached_codes: dict[tuple[Dtype, ...], str] = {}

    def _arguments(self, args: tuple[Any, ...]) -> Arguments:
        if len(args) not in (self.nin, self.nargs):
            raise TypeError(
                f"Wrong number of arguments for {self.name!r}. It must be either {self.nin} or "
                f"{self.nargs} (with outputs), but given {len(args)}."
            )
        return Arguments(self.params, self.nin, args)

    def _code(self, ours: list[Operand], *details: Any) -> str:
        raise NotImplementedError

    def _launch(self, key: tuple[Any, ...], shape: tuple[Any, Any], words: list[Any]) -> None:
        """`key` has the dtypes, the forms, and what else `_code` takes."""
        try:
            if (kernel := self._kernels.get(key)) is None:
                dtypes, forms, *details = key
                code = self._code(list(map(Operand, self.params, dtypes, forms)), *details)
                module = compiling.generated_module(code, self.options)
                kernel = self._kernels[key] = module.kernel(f"{self.name}_kernel")
                self._cached_codes.setdefault(dtypes[: self.nin], code)
            kernel[shape](*words)
        except (CompileError, LaunchError) as error:
            raise compiling.as_cupys(error) from None

    @property
    def cached_codes(self) -> dict[tuple[Dtype, ...], str]:
        return dict(self._cached_codes)

    @property
    def cached_code(self) -> str:
        return next(iter(self._cached_codes.values()))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kernels": {}}


class ElementwiseKernel(Generated):
    __module__ = "cupy"

    def __init__(
        self,
        in_params: str,
        out_params: str,
        operation: str,
        name: str = "kernel",
        reduce_dims: bool = True,
        preamble: str = "",
        no_return: bool = False,
        return_tuple: bool = False,
        *,
        loop_prep: str = "",
        after_loop: str = "",
        options: tuple[str, ...] = (),
    ) -> None:
        super().__init__(in_params, out_params, name, preamble, options)
        if any(parameter.name == "i" for parameter in self.params):
            raise ValueError("Can not use 'i' as a parameter name")
        self.operation, self.loop_prep, self.after_loop = operation, loop_prep, after_loop
        self.reduce_dims, self.no_return, self.return_tuple = reduce_dims, no_return, return_tuple

    def __call__(
        self, *args: Any, size: int = -1, stream: object = None, block_size: int = 128
    ) -> Any:
        if block_size <= 0:
            raise ValueError("block_size must be greater than zero")
        given = self._arguments(args)
        shape = given.common_shape(len(args))
        if size != -1:
            if shape is not None:
                raise ValueError(
                    "Specified 'size' can be used only if all of the ndarray are 'raw'."
                )
            shape = (int(size),)
        elif shape is None:
            raise ValueError("Loop size is undecided.")
        given.settle_outputs(shape, may_make_raw=size != -1)
        if min(shape, default=1) > 0:
            self._run(given, shape, block_size)
        if self.no_return:
            return None
        return (
            given.outputs[0] if self.nout == 1 and not self.return_tuple else tuple(given.outputs)
        )

    def _run(self, given: Arguments, shape: Shape, block: int) -> None:
        size, pairs = math.prod(shape), list(zip(self.params, given.values, strict=True))
        walked = [value for each, value in pairs if type(value) is np.ndarray and not each.raw]
        words: list[Any] = []
        is_flat = all(host.shape == shape and host.flags.c_contiguous for host in walked)
        if is_flat and (self.reduce_dims or len(shape) == 1):
            extents = [size]
            forms = [operands.pass_whole(each, value, words) for each, value in pairs]
        else:
            extents, strides = list(shape), [operands.broadcast_strides(x, shape) for x in walked]
            if self.reduce_dims:
                extents, strides = operands.merge_axes(shape, strides)
            remaining = iter(strides)
            forms = [
                operands.pass_walked(value, next(remaining), {len(extents) - 1}, words)
                if type(value) is np.ndarray and not each.raw
                else operands.pass_whole(each, value, words)
                for each, value in pairs
            ]
        by_rows = len(extents) > 1 and extents[-1] >= _SHORTEST_ROW
        grid: tuple[int, ...] = (-(-size // block),)
        if by_rows:
            rows = size // extents[-1]
            layers = -(-rows // limits.MAX_GRID[1])
            grid = -(-extents[-1] // block), -(-rows // layers), layers
        key = given.dtypes, tuple(forms), len(extents), by_rows
        self._launch(key, (grid, block), [*words, size, *extents])

    def _code(self, ours: list[Operand], *details: Any) -> str:
        rank, by_rows = details
        indices, extents = numbered("_k", rank), numbered("_n", rank)
        program = f"{self.loop_prep} {self.operation} {self.after_loop}"
        if by_rows:
            column, width = indices[-1], extents[-1]
            place = (
                f"const ptrdiff_t {column} = {_THREAD};\n"
                "  const ptrdiff_t _row = ptrdiff_t(blockIdx.z) * gridDim.y + blockIdx.y;\n"
                f"  ptrdiff_t i = _row * {width} + {column};\n"
                f"  {operands.unravelling('_row', indices[:-1], extents[:-1])}"
            )
            guard = f"{column} < {width} && _row * {width} < _size"
        else:
            place = f"ptrdiff_t i = {_THREAD};\n  {operands.unravelling('i', indices, extents)}"
            guard = "i < _size"
        wholes = [each.whole() for each in ours]
        wholes += (
            each.as_raw(extents) for each in ours if f"_raw_{each.parameter.name}" in program
        )
        if "_ind" in program + self.preamble:
            wholes.append(operands.indexer("_ind", "_size", extents, indices))
        declared = [line for each in ours for line in each.declarations()]
        declared += (f"ptrdiff_t {word}" for word in ("_size", *extents))
        return _TEMPLATE.format(
            heading=operands.heading(ours, self.preamble, program),
            kernel=self,
            parameters=", ".join(declared),
            place=place,
            wholes=" ".join(wholes),
            guard=guard,
            items=" ".join(each.item("i", indices) for each in ours),
        )


# An operation may `continue`, and may end in a comment.
_TEMPLATE = """{heading}
extern "C" __global__ void {kernel.name}_kernel({parameters}) {{
  {place}
  {wholes}
  {kernel.loop_prep};
  if ({guard}) do {{
    {items}
    {kernel.operation}
    ;
  }} while (false);
  {kernel.after_loop};
}}
"""
