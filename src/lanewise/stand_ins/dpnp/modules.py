"""The modules of dpnp and dpctl, and what fills each."""

_HERE = "lanewise.stand_ins.dpnp"
MODULES = {
    "dpnp": f"{_HERE}.routines:dpnp",
    **{f"dpnp.{name}": f"{_HERE}.routines:{name}" for name in ("fft", "linalg", "random")},
    "dpnp.dpnp_array": f"{_HERE}.routines:dpnp_array",
    "dpctl": f"{_HERE}.queues",
    "dpctl.memory": f"{_HERE}.memory",
    "dpctl.tensor": f"{_HERE}.routines:tensor",
    "dpctl.utils": f"{_HERE}.queues:utilities",
}
