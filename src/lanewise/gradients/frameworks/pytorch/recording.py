"""One run of the user's function: its launches and its tensor operations go on one tape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.dlpack import from_dlpack

from lanewise.errors import warn_user
from lanewise.gradients.frameworks.launches import Touched, arrays_of, root_of
from lanewise.gradients.frameworks.pytorch import memory, tensor_steps
from lanewise.gradients.frameworks.pytorch.memory import Span, for_tape, share_storage, span_of
from lanewise.gradients.frameworks.pytorch.streams import Streams
from lanewise.gradients.frameworks.pytorch.tensor_steps import (
    as_stored,
    is_differentiable,
    tensors_in,
)
from lanewise.gradients.tape import Tape
from lanewise.runtime.recording import Recording, Shown
from lanewise.runtime.storage.view import DeviceView

_aten: Any = torch.ops.aten
_TO_NUMBER = _aten.item.default, _aten._local_scalar_dense.default
# They read no values, so autograd need not look at them.
_ALLOCATIONS = frozenset(
    "empty_like zeros_like ones_like full_like new_empty new_zeros new_ones new_full".split()
)
_TO_HOST = frozenset((Tensor.numpy, Tensor.__array__, Tensor.tolist))
_FROM_HOST = frozenset((torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor))
_DETACHING = frozenset((Tensor.detach, Tensor.detach_, torch.detach, Tensor.data.__get__))  # type: ignore[attr-defined]


class WouldOverwrite(BaseException):
    """Ends a run before it changes an argument, whatever the user's function catches."""

    def __init__(self, position: int) -> None:
        self.position = position


class Run:
    """`wanted` has the positions of the tensors that need a gradient, in order, and `overwritten`
    of those that need a copy."""

    def __init__(
        self,
        name: str,
        tape: Tape | None,
        tensors: Sequence[Tensor],
        wanted: Sequence[int],
        overwritten: set[int],
    ) -> None:
        self.name, self.tape = name, tape
        self.arguments: list[Tensor] = []
        self.results: list[Tensor] = []
        self._wanted, self._streams = wanted, Streams()
        self._callers: dict[int, Span] = {}  # The arguments that are not copies, by position.
        self._carriers = memory.Spans()  # What depends on a wanted argument.
        self._on_tape = memory.Spans()
        self._unused_numpy: dict[Span, str] = {}  # With the kernel that has filled each.
        for position, tensor in enumerate(tensors):
            if position in overwritten or self._is_ambiguous(tensor, position in wanted):
                tensor = tensor.detach().clone()
            else:
                tensor = tensor.detach()
                self._callers[position] = span_of(tensor)
            self.arguments.append(tensor)
            if position in wanted:
                self._carriers.add(span_of(tensor))
                self._on_tape.add(span_of(tensor))

    def _is_ambiguous(self, tensor: Tensor, is_wanted: bool) -> bool:
        """The tape has a gradient for each cell, and autograd for each item of each tensor."""
        if is_wanted and memory.may_overlap_itself(tensor):
            return True
        return any(
            (is_wanted or position in self._wanted) and memory.may_share_items(tensor, other)
            for position, other in enumerate(self.arguments)
        )

    def carries_gradient(self, tensor: Tensor) -> bool:
        return is_differentiable(tensor) and self._carriers.meets(span_of(tensor))

    def call(self, function: Callable[[list[Tensor]], list[Tensor]]) -> list[Tensor]:
        """The results are contiguous, and share no memory with the arguments or each other."""
        with Recording(self), _Operations(self):
            with _Escapes(self):
                # Tensors of its own, whose shapes it may change in place.
                results = function([tensor[...] for tensor in self.arguments])
            for result in results:
                self._note_use(span_of(result))
                self.results.append(self._of_its_own(result))
        for kernel in self._unused_numpy.values():
            message = (
                f"in `{self.name}`, `{kernel}` fills a NumPy array that no launch or tensor uses. "
                "If NumPy computes with it, that part gets no gradient; allocate it with PyTorch"
            )
            warn_user(message, RuntimeWarning)
        return [result.detach() for result in self.results]

    def _of_its_own(self, result: Tensor) -> Tensor:
        others = [self.arguments[position] for position in self._callers] + self.results
        is_shared = any(share_storage(result, other) for other in others)
        is_lazy = result.is_conj() or result.is_neg()
        is_plain = result.is_contiguous() and not (is_lazy or result.storage_offset())
        if is_plain and not is_shared and self._may_change(result):
            return result
        copy = result.clone(memory_format=torch.contiguous_format)
        self._may_change(copy)
        return copy

    def _may_change(self, result: Tensor) -> bool:
        """The caller may, and a compiler uses the memory again. So the tape must not need it."""
        with self._streams.current():
            return self.tape is None or self.tape._hand_over(for_tape(result))

    def gradients(self, seeds: Sequence[Tensor | None]) -> list[Tensor]:
        """One for each wanted argument."""
        assert self.tape is not None
        wanted = [self.arguments[position] for position in self._wanted]
        results, given = [], []
        for result, seed in zip(self.results, seeds, strict=True):
            if seed is not None and self.carries_gradient(result):
                results.append(for_tape(result))
                given.append(for_tape(seed.detach().resolve_conj().resolve_neg()))
        with Recording(), self._streams.current():
            self.tape._wait()
            found = self.tape._run_backward(list(map(for_tape, wanted)), results, given)
            self.tape._wait()
        return [
            from_dlpack(gradient).contiguous() if each.numel() else each.new_zeros(each.shape)
            for each, gradient in zip(wanted, found, strict=True)
        ]

    def _note_use(self, span: Span) -> None:
        self._on_tape.add(span)
        for used in [each for each in self._unused_numpy if memory.meet(each, span)]:
            del self._unused_numpy[used]

    def _refuse_overwriting(self, span: Span) -> None:
        for position, callers in self._callers.items():
            if memory.meet(span, callers):
                raise WouldOverwrite(position)

    def _record_launch(self, launch: Shown, run: Callable[[], None]) -> None:
        """The tape gets its launches from here."""
        with torch._C.DisableTorchFunction():
            if not getattr(launch.launcher.dispatcher, "_extensions", None):
                launch = launch._replace(args=tuple(map(memory.for_launch, launch.args)))
                run = partial(launch.launcher, *launch.args, **launch.kwargs)
            self._note_launch(launch)
            if not self.tape:
                return run()
            with self._streams.current() if launch.launcher.stream is None else nullcontext():
                self.tape._record_launch(launch, run)

    def _record_number(self, item: DeviceView) -> None:
        if self.tape:
            self.tape._record_number(item)

    def _note_launch(self, launch: Shown) -> None:
        arrays = arrays_of(launch)
        self._streams.note(array.view for array in arrays)
        spans = list(map(memory.span_of_touched, arrays))
        # A gradient may come through memory that has no address.
        is_carrying = any(map(self._carriers.meets, spans)) or memory.NOWHERE in spans
        for array, span in zip(arrays, spans, strict=True):
            is_new = not self._on_tape.meets(span)
            self._note_use(span)
            if array.is_written:
                self._refuse_overwriting(span)
                if is_carrying and self.tape:
                    self._carriers.add(span)
                    if is_new and _is_numpys(array):
                        self._unused_numpy[span] = launch.variants.source.name

    def record_operation(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tensors = tensors_in([*args, *kwargs.values()])
        if any(tensor.requires_grad for tensor in tensors):
            raise ValueError(
                f"`{self.name}` uses a tensor that requires grad and is not among its arguments, "
                "so it would get no gradient; pass it as an argument, or detach it outside"
            )
        written = tensors_in([_argument(each, args, kwargs) for each in _mutated_by(operator)])
        held = [each.untyped_storage() for each in written if self._on_tape.meets(span_of(each))]
        addresses = [storage.data_ptr() for storage in held]
        if _reads_no_values(operator):
            result = operator(*args, **kwargs)
        else:
            result = self._compute(operator, args, kwargs, tensors, written)
        if self.tape and addresses != [storage.data_ptr() for storage in held]:
            raise ValueError(
                f"`{self.name}` has resized a tensor that its gradient needs; make a new one"
            )
        return result

    def _compute(
        self,
        operator: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        tensors: list[Tensor],
        written: list[Tensor],
    ) -> Any:
        for tensor in written:
            self._refuse_overwriting(span_of(tensor))
        if self.tape is None:
            return operator(*args, **kwargs)

        is_carrying = any(map(self.carries_gradient, tensors))
        if is_carrying and operator in _TO_NUMBER:
            self.refuse_escape("a Python number", "A kernel takes a tensor of one item too")
        with Recording():  # Autograd answers for the launches inside a custom operator.
            if is_carrying:
                step = tensor_steps.Step(operator, args, kwargs, written, self.carries_gradient)
                read, made = (
                    [link.tensor for link in each] for each in (step.inputs, step.outputs)
                )
                self._add_step(read, made, step.backward, step.store)
                for link in step.outputs:
                    self._carriers.add(span_of(link.tensor))
                return step.result
            known = [tensor for tensor in written if self._on_tape.meets(span_of(tensor))]
            results: list[Any] = []
            self._add_step(
                [], known, tensor_steps.clear, lambda: results.append(operator(*args, **kwargs))
            )
            return results[0]

    def _add_step(
        self,
        read: list[Tensor],
        written: list[Tensor],
        backward: Callable[[list[Any]], None],
        run: Callable[[], None],
    ) -> None:
        assert self.tape is not None
        if not written:
            return run()
        for tensor in read + written:
            self._note_use(span_of(tensor))
        sources, targets = ([for_tape(as_stored(t, t)) for t in each] for each in (read, written))
        self._streams.note(sources + targets)
        with self._streams.current():
            self.tape._record_host_work(sources, targets, backward, run)

    def refuse_escape(self, target: str, advice: str) -> None:
        raise ValueError(
            f"`{self.name}` turns a tensor into {target}, which would lose its gradient. {advice}. "
            "What only steers the program can be compared as a tensor, or made an integer first"
        )


def _is_numpys(array: Touched) -> bool:
    is_numpys = array.view is None and root_of(array.layout).flags.owndata
    return is_numpys and array.layout.dtype.kind in "fc" and array.layout.size > 0


@cache
def _reads_no_values(operator: Any) -> bool:
    """Some operators, such as `reshape`, say that they give a view and may yet copy."""
    is_composite = operator.has_kernel_for_dispatch_key(
        torch._C.DispatchKey.CompositeImplicitAutograd
    )
    is_view = (operator.is_view and not is_composite) or torch.Tag.inplace_view in operator.tags
    return is_view or operator.overloadpacket.__name__ in _ALLOCATIONS


@cache
def _mutated_by(operator: Any) -> list[tuple[int, str]]:
    parameters = enumerate(operator._schema.arguments)
    return [
        (n, each.name) for n, each in parameters if each.alias_info and each.alias_info.is_write
    ]


def _argument(parameter: tuple[int, str], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    position, name = parameter
    return args[position] if position < len(args) else kwargs.get(name)


class _Operations(TorchDispatchMode):
    def __init__(self, run: Run) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.run = run

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # The whole run is hidden from it, and asking would import it.

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return self.run.record_operation(func, args, kwargs or {})


class _Escapes(TorchFunctionMode):
    """Sees what takes a tensor's values out of PyTorch without any operator."""

    def __init__(self, run: Run) -> None:
        self.run = run

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in _TO_HOST and self.run.carries_gradient(args[0]):
            self.run.refuse_escape("a NumPy array or a list", "A kernel takes the tensor itself")
        if func in _FROM_HOST:
            lists = [each for each in args if isinstance(each, (list, tuple))]
            if any(map(self.run.carries_gradient, tensors_in(lists))):
                self.run.refuse_escape("an item of a new tensor", "Use `torch.stack`")
        if func is Tensor.__deepcopy__ and self.run.carries_gradient(args[0]):
            self.run.refuse_escape("a copy of its bytes", "Use `clone`")
        if func in _DETACHING and self.run.carries_gradient(args[0]):
            message = (
                f"detaching a tensor inside `{self.run.name}` does not stop its gradient, and its "
                "kernels do not need it; to stop a gradient, detach an argument or a result"
            )
            warn_user(message, RuntimeWarning)
        return func(*args, **kwargs or {})
