"""`ReductionKernel`: a thread for each result, or, if results are few, for each part of one.

Parts leave their values in scratch memory, and a second kernel combines those.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.stand_ins.cupy.kernels import compiling, operands
from lanewise.stand_ins.cupy.kernels.elementwise import Generated
from lanewise.stand_ins.cupy.kernels.operands import Operand, numbered
from lanewise.stand_ins.cupy.kernels.parameters import Arguments, Shape

_BLOCK, _ENOUGH_THREADS, _SHORTEST_PART = 128, 2048, 16
_LARGEST_VALUE = 128  # Bytes. CuPy's own limit is lower, since it keeps 512 in shared memory.
WHOLE, PARTS, COMBINE = "whole", "parts", "combine"


class ReductionKernel(Generated):
    __module__ = "cupy"

    def __init__(
        self,
        in_params: str,
        out_params: str,
        map_expr: str,
        reduce_expr: str,
        post_map_expr: str,
        identity: object,
        name: str = "reduce_kernel",
        reduce_type: str | None = None,
        reduce_dims: bool = True,
        preamble: str = "",
        options: tuple[str, ...] = (),
    ) -> None:
        super().__init__(in_params, out_params, name, preamble, options)
        self.map_expr, self.reduce_expr, self.post_map_expr = map_expr, reduce_expr, post_map_expr
        self.identity = "" if identity is None else str(identity)
        self.reduce_type, self.reduce_dims = reduce_type or self.out_params[0].ctype, reduce_dims

    def __call__(
        self,
        *args: Any,
        out: Any = None,
        axis: Any = None,
        keepdims: bool = False,
        stream: Any = None,
    ) -> Any:
        if out is not None and len(args) > self.nin:
            raise ValueError("cannot specify 'out' as both a positional and keyword argument")
        given = self._arguments(args if out is None else (*args, out))
        if (shape := given.common_shape(self.nin)) is None:
            raise ValueError("Loop size is undecided.")
        every_axis = range(len(shape))
        named = np.lib.array_utils.normalize_axis_tuple(
            every_axis if axis is None else axis, len(shape)
        )
        reduced, kept = sorted(named), [each for each in every_axis if each not in named]
        with_ones = tuple(1 if each in named else shape[each] for each in every_axis)
        given.settle_outputs(with_ones if keepdims else tuple(shape[each] for each in kept), False)
        if all(with_ones):
            if not self.identity and not all(shape):
                raise ValueError(
                    f"zero-size array to reduction operation {self.name} which has no identity"
                )
            self._run(given, shape, reduced, kept)
        return given.outputs[0]

    def _run(self, given: Arguments, shape: Shape, reduced: list[int], kept: list[int]) -> None:
        pairs = list(zip(self.params, given.values, strict=True))
        with_ones = tuple(1 if axis in reduced else extent for axis, extent in enumerate(shape))
        strides = {
            position: operands.broadcast_strides(
                value if position < self.nin else value.reshape(with_ones), shape
            )
            for position, (parameter, value) in enumerate(pairs)
            if type(value) is np.ndarray and not parameter.raw
        }
        groups = []
        for axes in (reduced, kept):
            group = [shape[n] for n in axes], [[each[n] for n in axes] for each in strides.values()]
            groups.append(operands.merge_axes(*group) if self.reduce_dims else group)
        (inner, inner_strides), (outer, outer_strides) = groups
        walks = map(list.__add__, inner_strides, outer_strides)
        innermost = {len(inner) - 1, len(inner) + len(outer) - 1}
        words: list[Any] = []
        forms = tuple(
            operands.pass_walked(value, next(walks), innermost, words)
            if position in strides
            else operands.pass_whole(parameter, value, given.dtypes[position], words)
            for position, (parameter, value) in enumerate(pairs)
        )
        length, results = math.prod(inner), math.prod(outer)
        parts = max(min(_ENOUGH_THREADS // results, length // _SHORTEST_PART), 1)
        scratch = np.empty(_LARGEST_VALUE * parts * results * (parts > 1), np.uint8)
        words += scratch, length, results, parts, *inner, *outer
        stages = {PARTS: parts * results, COMBINE: results} if parts > 1 else {WHOLE: results}
        for stage, threads in stages.items():
            key = given.dtypes, forms, len(inner), len(outer), stage
            compiling.launch(self._launcher(key, (-(-threads // _BLOCK), _BLOCK)), words)

    def _code(self, ours: list[Operand], *details: Any) -> str:
        inner_rank, outer_rank, stage = details
        indices, extents = (numbered(stem, inner_rank + outer_rank) for stem in ("_k", "_n"))
        inner, outer = slice(inner_rank), slice(inner_rank, None)
        inputs, outputs = ours[: self.nin], ours[self.nin :]
        texts = self.map_expr, self.reduce_expr, self.post_map_expr, self.identity, self.reduce_type
        program = " ".join(texts)
        wholes, reading = (
            [each.whole() for each in ours],
            [each.item("", indices) for each in inputs],
        )
        wholes += (
            each.as_raw(extents) for each in inputs if f"_raw_{each.parameter.name}" in program
        )
        if "_ind" in program + self.preamble:
            wholes.append(operands.indexer("_in_ind", "_size", extents))
            wholes.append(operands.indexer("_out_ind", "_results", extents[outer], indices[outer]))
            reading.append(operands.indexer("_in_ind", "_size", extents, indices))
        at_start = ["0"] * inner_rank + indices[outer]
        declared = [line for each in ours for line in each.declarations()] + ["void *_scratch"]
        declared += (f"ptrdiff_t {word}" for word in ("_length", "_results", "_parts", *extents))
        place = (
            "_i = _thread % _results, _part = _thread / _results"
            if outer_rank
            else "_i = 0, _part = _thread"
        )
        return "".join(_STAGES[stage]).format(
            heading=operands.heading(ours, self.preamble, program),
            kernel=self,
            largest=_LARGEST_VALUE,
            parameters=", ".join(declared),
            threads="_parts * _results" if stage == PARTS else "_results",
            place=place if stage == PARTS else "_i = _thread, _part = 0",
            step="_parts" if stage == PARTS else "1",
            outer=operands.unravelling("_i", indices[outer], extents[outer]),
            inner=operands.unravelling("_J", indices[inner], extents[inner]),
            wholes=" ".join(wholes),
            inputs=" ".join(reading),
            outputs=" ".join(each.item("", at_start) for each in outputs),
        )


# Programs use CuPy's names: `_i` counts results, `_J` the items of one, and `_j` all items.
_START = """{heading}
typedef {kernel.reduce_type} _type_reduce;
typedef ptrdiff_t IndexT;
static_assert(sizeof(_type_reduce) <= {largest}, "the type of the reduction is too large");
extern "C" __global__ void {kernel.name}_kernel({parameters}) {{
  const ptrdiff_t _thread = ptrdiff_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (_thread >= {threads}) return;
  const ptrdiff_t _size = _length * _results, {place};
  {outer}
  {wholes}
  _type_reduce _s = _type_reduce({kernel.identity});
"""
_MAP = """  for (ptrdiff_t _J = _part; _J < _length; _J += {step}) {{
    const ptrdiff_t _j = _J * _results + _i;
    {inner}
    {inputs}
    _type_reduce _next = static_cast<_type_reduce>({kernel.map_expr});
    {{ _type_reduce a = _s, b = _next; _s = ({kernel.reduce_expr}); }}
  }}
"""
_COMBINE = """  for (ptrdiff_t _each = 0; _each < _parts; _each++) {{
    _type_reduce a = _s, b = ((_type_reduce *)_scratch)[_each * _results + _i];
    _s = ({kernel.reduce_expr});
  }}
"""
_KEEP = """  ((_type_reduce *)_scratch)[_thread] = _s;
}}
"""
_FINISH = """  {outputs}
  {{ _type_reduce a = _s; ({kernel.post_map_expr}); }}
}}
"""
_STAGES = {
    WHOLE: (_START, _MAP, _FINISH),
    PARTS: (_START, _MAP, _KEEP),
    COMBINE: (_START, _COMBINE, _FINISH),
}
