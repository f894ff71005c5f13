"""Compiles the main workloads for an H100, on a machine with no GPU, and reports what the compiler made of them.

It needs JAX 0.10.2 or 0.11.2 with the matching plugin:

    pip install jax==0.10.2 jax-cuda12-plugin==0.10.2 jax-cuda12-pjrt==0.10.2 nvidia-cuda-nvcc-cu12 .
    python scripts/compile_for_h100.py [FOLDER FOR THE COMPILED TEXTS]
"""

import os
import re
import sys
from collections.abc import Callable
from math import prod
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies

import manyfit as mf

H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100"
dnn_version_info { major: 9 }
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  registers_per_core_limit: 65536  registers_per_block_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448  shared_memory_per_core: 233472
  l2_cache_size: 52428800  device_memory_size: 85000000000  memory_bandwidth: 3350000000000
}
"""
WORKLOADS: dict[str, tuple[Callable[..., mf.Fit], list[tuple[int, ...]]]] = {
    "designs 1,000,000 × 32 × 3": (mf.lstsq, [(1_000_000, 32, 3), (1_000_000, 32)]),
    "designs 200,000 × 64 × 8": (mf.lstsq, [(200_000, 64, 8), (200_000, 64)]),
    "designs 4,000 × 1,024 × 48": (mf.lstsq, [(4_000, 1_024, 48), (4_000, 1_024)]),
    "curves 500,000 × 64": (lambda x, y: mf.fit(x, y, mf.poly(3)), [(500_000, 64)] * 2),
    "shared 500,000 × 128": (lambda x, y: mf.fit(x, y, mf.poly(3)), [(128,), (500_000, 128)]),
}
INSTRUCTION = re.compile(r"^\s*(?:ROOT )?(%\S+) = (.*?) ([a-z-]+)\((.*?)\)", re.MULTILINE)
KERNELS = ("fusion", "custom-call", "copy")


def traffic(text: str) -> tuple[int, int]:
    """The kernels outside any loop, and the bytes of their operands and results."""
    instructions = INSTRUCTION.findall(text[text.index("\nENTRY") :])
    sizes = {
        name: sum(
            int(bits) // 8 * prod(map(int, filter(None, shape.split(","))))
            for bits, shape in re.findall(r"(\d+)\[([\d,]*)\]", types)
        )
        for name, types, _, _ in instructions
    }
    kernels = [
        [name, *re.findall(r"%[\w.-]+", operands)] for name, _, kind, operands in instructions if kind in KERNELS
    ]
    return len(kernels), sum(sizes[name] for names in kernels for name in set(names))


def report(name: str, dtype: str, device: Any, folder: Path | None) -> None:
    function, shapes = WORKLOADS[name]
    inputs = [
        jax.ShapeDtypeStruct(shape, dtype, sharding=jax.sharding.SingleDeviceSharding(device)) for shape in shapes
    ]
    compiled = jax.jit(function).lower(*inputs).compile()
    text, size = compiled.as_text(), sum(map(prod, shapes)) * np.dtype(dtype).itemsize
    kernels, moved = traffic(text)
    temporary = compiled.memory_analysis().temp_size_in_bytes
    print(
        f"| {name} | {dtype} | {text.count(' fusion(')} | {kernels} | {moved / size:.1f} | {temporary / size:.1f} |",
        flush=True,
    )
    if folder:
        (folder / f"{name} {dtype}.txt").write_text(text)


def main() -> None:
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"  # The compiler needs none of CUDA's libraries.
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    jax.devices()  # This loads the plugin.
    (device,) = topologies.get_topology_desc("h100", "cuda", target_config=H100, topology="1x1x1").devices
    print("| Workload | Precision | Fusions | Outside loops | Their traffic ÷ input | Temporary memory ÷ input |")
    print("|---|---|---|---|---|---|")
    for name in WORKLOADS:
        for dtype in ("float64", "float32"):
            report(name, dtype, device, Path(sys.argv[1]) if sys.argv[1:] else None)


if __name__ == "__main__":
    main()
