"""The typed, structured IR. This package imports nothing else of lanewise."""

# It offers all that it imports.
# mypy: implicit-reexport
# ruff: noqa: F401

from lanewise.ir.attributes import (
    MAX_FAULT_VALUES,
    Allocation,
    AtomicKind,
    Element,
    Fault,
    Format,
    Hint,
    Location,
    Mark,
    Reported,
    Scope,
    Symbol,
    TileCopy,
    Update,
)
from lanewise.ir.builder import Builder
from lanewise.ir.identities import made_by
from lanewise.ir.kernel import Kernel, Parameter, Parameters, Role, role_of
from lanewise.ir.nodes import (
    FALSE,
    TRUE,
    Attribute,
    Block,
    Break,
    Const,
    Function,
    Loop,
    Op,
    Range,
    Statement,
    Threads,
    Value,
    const,
)
from lanewise.ir.printer import to_text
from lanewise.ir.rewriter import Rewriter, rewrite_all
from lanewise.ir.types import (
    BOOL,
    CONSTANT,
    F32,
    F64,
    GENERIC,
    GLOBAL,
    I8,
    I16,
    I32,
    I64,
    LOCAL,
    SHARED,
    SIGNED,
    U8,
    U16,
    U32,
    U64,
    UNSIGNED,
    Type,
)
from lanewise.ir.verifier import InvalidIR, verify
