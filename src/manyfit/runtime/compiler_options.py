"""What we ask of the CPU's compiler. Any release of JAX may drop an option, so each is tried before it is used."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import jax

Options = Mapping[str, Any]  # JAX takes whole numbers too, though older releases do not declare it.

# Our threads and our own runs of rows do what these passes would, and they get in the way.
_UNWANTED = ["cpu-parallel-task-assigner", "tree_reduction_rewriter"]
if jax.__version_info__ < (0, 12):
    # These versions drop barriers before they fuse, and cannot inline a loop that still has one.
    _UNWANTED += ["cse_barrier_expander", "small-while-loop-hoisting"]
TUNING: Options = {
    "xla_backend_optimization_level": 1,  # Higher ones compile longer, and run no faster.
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_experimental_ynn_fusion_type": "",  # Library calls cost more than our small reductions do.
    "xla_disable_hlo_passes": ",".join(_UNWANTED),
}
# The compiler vectorises several sums in one pass only if it may reorder additions. This grants that
# and nothing else: NaN, infinities, division and functions keep their exact meaning.
REORDERING: Options = {"xla_cpu_enable_fast_math": True} | {
    f"xla_cpu_fast_math_honor_{what}": True for what in ("nans", "infs", "division", "functions")
}


@cache
def tuning() -> Options:
    """The options of `TUNING` that this JAX has. They change only the speed."""
    return TUNING if _are_known(TUNING) else {k: v for k, v in TUNING.items() if _are_known({k: v})}


@cache
def can_reorder() -> bool:
    """It takes all of `REORDERING`: without one of its limits, the first option would change results."""
    return _are_known(REORDERING)


def _are_known(options: Options) -> bool:
    try:
        with jax.disable_jit(False), jax.default_device(jax.local_devices(backend="cpu")[0]):
            jax.jit(lambda: None).lower().compile(dict(options))
    except jax.errors.JaxRuntimeError:
        return False
    return True
