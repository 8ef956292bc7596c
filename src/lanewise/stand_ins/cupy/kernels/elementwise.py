"""`ElementwiseKernel`: a thread for each item."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from lanewise import limits
from lanewise.stand_ins.cupy.arrays.array import ndarray, wrap
from lanewise.stand_ins.cupy.arrays.crossing import Function, operand
from lanewise.stand_ins.cupy.kernels import compiling, operands, parameters
from lanewise.stand_ins.cupy.kernels.operands import Operand, numbered
from lanewise.stand_ins.cupy.kernels.parameters import Arguments, Dtype, Shape

_SHORTEST_ROW = 32  # With shorter rows, threads are better spread over all items, and divide.
_MOST_PLANS = 256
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

    def _launcher(self, key: tuple[Any, ...], shape: tuple[Any, Any]) -> Function:
        """`key` has the dtypes, the forms, and what else `_code` takes."""
        with compiling.as_cupys_errors():
            if (kernel := self._kernels.get(key)) is None:
                dtypes, forms, *details = key
                code = self._code(list(map(Operand, self.params, dtypes, forms)), *details)
                module = compiling.generated_module(code, self.options)
                kernel = self._kernels[key] = module.kernel(f"{self.name}_kernel")
                self._cached_codes.setdefault(dtypes[: self.nin], code)
            launcher: Function = kernel[shape]
        return launcher

    @property
    def cached_codes(self) -> dict[tuple[Dtype, ...], str]:
        return dict(self._cached_codes)

    @property
    def cached_code(self) -> str:
        return next(iter(self._cached_codes.values()))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kernels": {}, "_plans": {}}


class _Plan(NamedTuple):
    """A launch, to repeat for arguments of the same types, shapes and strides."""

    launcher: Function | None  # None if there are no items.
    words: list[Any]  # Without the arguments' own.
    places: list[tuple[int, Dtype]]  # Where each argument's first word goes.
    shape: Shape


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
        self._plans: dict[tuple[Any, ...], _Plan] = {}

    def __call__(
        self, *args: Any, size: int = -1, stream: object = None, block_size: int = 128
    ) -> Any:
        values = [arg._host if type(arg) is ndarray else operand(arg) for arg in args]
        layouts = [(x.dtype, x.shape, x.strides) if type(x) is np.ndarray else None for x in values]
        key = size, block_size, *layouts
        if (plan := self._plans.get(key)) is None:
            if len(self._plans) > _MOST_PLANS:
                self._plans.clear()
            plan = self._plans[key] = self._plan(self._arguments(args), size, block_size)
        launcher, template, places, shape = plan
        outputs = args[self.nin :]
        if not outputs:
            made = [np.empty(shape, dtype) for _, dtype in places[self.nin :]]
            values, outputs = values + made, tuple(map(wrap, made))
        if launcher:
            words = template.copy()
            for value, (place, dtype) in zip(values, places, strict=True):
                if type(value) is np.ndarray:
                    words[place] = operands.spanned(value)
                else:
                    parts = operands.parts_of(value, dtype)
                    words[place : place + len(parts)] = parts
            compiling.launch(launcher, words)
        if self.no_return:
            return None
        return outputs[0] if self.nout == 1 and not self.return_tuple else outputs

    def _plan(self, given: Arguments, size: int, block: int) -> _Plan:
        if block <= 0:
            raise ValueError("block_size must be greater than zero")
        shape = given.common_shape(self.nargs)
        if size != -1:
            if shape is not None:
                raise ValueError("'size' can be given only if all of the arrays are 'raw'")
            shape = (int(size),)
        elif shape is None:
            raise ValueError("Loop size is undecided.")
        given.settle_outputs(shape, may_make_raw=size != -1)
        if not (size := math.prod(shape)):
            return _Plan(None, [], [(0, dtype) for dtype in given.dtypes], shape)
        walked = {
            position: operands.broadcast_strides(value, shape)
            for position, value in enumerate(given.values)
            if type(value) is np.ndarray and not self.params[position].raw
            if value.size != size or not value.flags.c_contiguous
        }
        extents, strides = list(shape), list(walked.values())
        if self.reduce_dims:
            extents, strides = operands.merge_axes(shape, strides)
        walked = dict(zip(walked, strides, strict=True))
        words: list[Any] = []
        forms, places = [], []
        for position, (value, dtype) in enumerate(zip(given.values, given.dtypes, strict=True)):
            places.append((len(words), dtype))
            if position in walked:
                forms.append(
                    operands.pass_walked(value, walked[position], {len(extents) - 1}, words)
                )
            else:
                forms.append(operands.pass_whole(self.params[position], value, dtype, words))
        grid: tuple[int, ...] = (-(-size // block),)
        width = extents[-1] if len(extents) > 1 else None
        by_rows = width is not None and width >= _SHORTEST_ROW
        if by_rows:
            rows = size // extents[-1]
            layers = -(-rows // limits.MAX_GRID[1])
            grid = -(-extents[-1] // block), -(-rows // layers), layers
        details = len(extents), by_rows, None if by_rows else width, size < 2**31
        launcher = self._launcher((given.dtypes, tuple(forms), *details), (grid, block))
        template = [None if type(word) is np.ndarray else word for word in words]
        return _Plan(launcher, [*template, size, *extents], places, shape)

    def _code(self, ours: list[Operand], *details: Any) -> str:
        rank, by_rows, short_width, is_small = details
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
            divisors = extents if short_width is None else [*extents[:-1], str(short_width)]
            unravelling = operands.unravelling("i", indices, divisors, is_small)
            place = f"ptrdiff_t i = {_THREAD};\n  {unravelling}"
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
