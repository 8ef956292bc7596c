"""Small vectors and matrices as values. Each is a row of scalars, so no back end knows of them.

Importing this package, which `lw.vec3` and its kin do on first use, registers their rules.
"""

# ruff: noqa: F401

from lanewise.language.linear import algebra, components, elementwise, memory
