"""Compiles the library's programs for NVIDIA H100s, on a machine that has none.

python benchmarks/gpu_compile.py [--only NAME ...] [--keep DIR]

It needs `jax-cuda12-plugin`, at JAX's version, and `nvidia-cuda-nvcc-cu12`, but no driver. It prints a table, and exits
with 1 if anything fails to compile or has a "wide window". A fault in the compiler aborts the process, so each
row has its own. The weights of ResNet-18, DINOv2 and Inception come from the model hub.

The memory leaves out cuDNN's workspace, which only a device can choose.
"""

import argparse
import concurrent.futures
import importlib.util
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import jax.extend
from jax.interpreters import partial_eval

# Each row is a function of gpu_programs.py with its arguments, and the number of GPUs.
ROWS = {
    "celeba_gan": ("step celeba gan", 1),
    "celeba_gan_on_8": ("step celeba gan", 8),
    "celeba_editor": ("step celeba editor", 1),
    "celeba_editor_on_8": ("step celeba editor", 8),
    "celeba_128_vae": ("step celeba_128 gan", 1),
    "celeba_cpu_gan": ("step celeba_cpu gan", 1),
    "celeba_cpu_editor": ("step celeba_cpu editor", 1),
    "celeba_paper_gan": ("step celeba_paper gan", 1),
    "celeba_paper_encoder": ("step celeba_paper encoder", 1),
    "celeba_paper_controller": ("step celeba_paper controller", 1),
    "custom_gan": ("step custom gan", 1),
    "custom_editor": ("step custom editor", 1),
    "chest_gan": ("step chest gan", 1),
    "chest_editor": ("step chest editor", 1),
    "demo_vae": ("step demo gan", 1),
    "digits_vae": ("step digits gan", 1),
    "judge_step": ("step celeba judge", 1),
    "sampler": ("sampler celeba", 1),
    "edit": ("edit celeba", 1),
    "chest_edit": ("edit chest", 1),
    "demo_edit": ("edit demo", 1),
    "digits_edit": ("edit digits", 1),
    "judge": ("judge", 1),
    "dinov2": ("dinov2", 1),
    "inception": ("inception", 1),
    "controller_fit": ("controller_fit", 1),
    "controller_inference": ("controller_inference", 1),
}
COUNTS = "filter gradients", "wide windows", "float32 convolutions", "transpositions", "all-reduces"
COLUMNS = "program", "MiB on each GPU", "GFLOP on each", *COUNTS
WIDEST_KERNEL = 8  # ResNet's first, with its padding. A wider window is a weight gradient in disguise.


def counts(text):
    """What matters for speed in a compiled program's text, in the order of `COUNTS`."""
    convolutions = re.findall(r"= \((\w+)\[.*window=\{size=(\d+).*custom_call_target=\"__cudnn\$(conv\w+)", text)
    return [
        sum(kind == "convBackwardFilter" for _, _, kind in convolutions),
        sum(kind != "convBackwardFilter" and int(side) > WIDEST_KERNEL for _, side, kind in convolutions),
        sum(dtype == "f32" for dtype, _, _ in convolutions),
        len(re.findall(r" transpose\(", text)),
        len(re.findall(r" all-reduce(?:-start)?\(", text)),
    ]


def arithmetic(jaxpr):
    """The operations in products and convolutions whose results are used. A loop of unknown length counts once."""
    total = 0
    for equation in partial_eval.dce_jaxpr(jaxpr, True)[0].eqns:
        name, settings = equation.primitive.name, equation.params
        if name == "dot_general":
            (contracted, _), _ = settings["dimension_numbers"]
            terms = math.prod(equation.invars[0].aval.shape[axis] for axis in contracted)
            total += 2 * equation.outvars[0].aval.size * terms
        elif name == "conv_general_dilated":
            kernel = equation.invars[1].aval
            terms = kernel.size / kernel.shape[settings["dimension_numbers"].rhs_spec[0]]
            total += 2 * equation.outvars[0].aval.size * terms / math.prod(settings["lhs_dilation"])
        else:
            total += settings.get("length", 1) * sum(map(arithmetic, jax.extend.core.jaxprs_in_params(settings)))
    return total


def compile_row(name, keep):
    """Prints the row. Where it has several programs, the memory is that of the largest, and the rest are sums."""
    import gpu_programs

    function, *arguments = ROWS[name][0].split()
    memory, flops, texts = 0, 0, []
    for traced, lowered in getattr(gpu_programs, function)(*arguments):
        compiled = lowered.compile()
        sizes = compiled.memory_analysis()
        needed = sizes.argument_size_in_bytes + sizes.temp_size_in_bytes + sizes.output_size_in_bytes
        memory = max(memory, needed - sizes.alias_size_in_bytes)
        flops += arithmetic(traced.jaxpr.jaxpr)
        texts.append(compiled.as_text())
    if not texts:
        sys.exit("No program was found.")
    text = "\n".join(texts)
    if keep:
        (keep / f"{name}.txt").write_text(text)
    found = dict(zip(COUNTS, counts(text), strict=True))
    print(f"| {name} | {math.ceil(memory / 2**20):,} | {flops / 1e9:,.1f} | {' | '.join(map(str, found.values()))} |")
    if found["wide windows"]:
        sys.exit("A weight gradient is computed as a forward convolution.")


def environment(gpus):
    nvcc = importlib.util.find_spec("nvidia.cuda_nvcc") if importlib.util.find_spec("nvidia") else None
    if nvcc is None:
        sys.exit("The compiler is missing: install jax-cuda12-plugin, at JAX's version, and nvidia-cuda-nvcc-cu12.")
    folder = next(iter(nvcc.submodule_search_locations))
    return os.environ | {
        "PATH": f"{folder}/bin{os.pathsep}{os.environ['PATH']}",
        "XLA_FLAGS": f"--xla_gpu_cuda_data_dir={folder} --xla_gpu_autotune_level=0",
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": str(gpus),
        "JAX_COMPILATION_CACHE_DIR": "",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=list(ROWS), choices=list(ROWS), metavar="NAME")
    parser.add_argument("--keep", type=Path, help="a folder for the text of the compiled programs")
    parser.add_argument("--row", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.keep:
        flags.keep.mkdir(parents=True, exist_ok=True)
    if flags.row:
        return compile_row(flags.row, flags.keep)

    def in_own_process(name):
        command = [sys.executable, __file__, f"--row={name}", *([f"--keep={flags.keep}"] if flags.keep else [])]
        return subprocess.run(command, env=environment(ROWS[name][1]), capture_output=True, text=True)

    failures = 0
    print(f"| {' | '.join(COLUMNS)} |\n{'| --- ' * len(COLUMNS)}|")
    with concurrent.futures.ThreadPoolExecutor(min(os.cpu_count(), 4)) as pool:
        for name, done in zip(flags.only, pool.map(in_own_process, flags.only), strict=True):
            print(done.stdout, end="", flush=True)
            if done.returncode:
                failures += 1
                print(f"{name} failed with status {done.returncode}:\n{done.stderr[-3000:]}", file=sys.stderr)
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
