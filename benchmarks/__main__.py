"""Times factorize beside its peers, in turn and with the same threads, and prints ratios with their spread.

A fixture (.npz with states, atoms and penalty) runs the parts cpu and fista. A corpus runs whole, search, stages
and learning; the other parts run only when named.
"""

import argparse
import os
import platform
import re
import sys
from importlib import import_module
from pathlib import Path

MODULES = {"cpu": "solvers", "fista": "solvers", "stages": "stages", "share": "stages", "learning": "learning"}
MODULES |= dict.fromkeys(["whole", "search", "growth"], "whole") | {"large": "large"}
MODULES |= dict.fromkeys(["explain", "reach"], "why") | {"serve": "serving", "device": "device"}
MODULES |= dict.fromkeys(["coding", "runs", "best", "attribution", "training", "encoding"], "release")

# With these, numba, torch, MKL, oneDNN and OpenBLAS (NumPy's and SPAMS's) use nothing wider than AVX2.
ONLY_AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+f16c,+bmi,+bmi2,+lzcnt,+popcnt",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}


def processor() -> str:
    info = Path("/proc/cpuinfo")
    found = re.findall(r"^(?:model name|cpu family|model)\s*: (.*)", info.read_text(), re.M) if info.exists() else []
    return "{2} (family {0}, model {1})".format(*found) if len(found) >= 3 else platform.processor()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("input", help="a fixture, or a corpus as `factorize run` takes it")
    parser.add_argument("--only", nargs="+", choices=MODULES, help="the parts to run")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--avx2", action="store_true", help="hold every library to AVX2, on a wider processor")
    parser.add_argument("--preset", default="best", help="`best` names one recipe in every release from 1.1.0 on")
    parser.add_argument("--tokens", type=int, default=100_000)
    parser.add_argument("--seconds", type=int, default=150, help="that spams.trainDL gets")
    parser.add_argument("--release", default="adbb547", help="the commit that `benchmarks/release.py` compares with")
    parser.add_argument("--states", type=int, default=4096, help="that `coding` codes")
    parser.add_argument("--solvers", nargs="+", default=["auto", "fista"], help="that `coding` times")
    parser.add_argument("--factors", type=int, default=16_384, help="that `large`, `training` and `encoding` learn")
    parser.add_argument("--flags", default="", help="more flags for the runs that are made, as one text")
    parser.add_argument("--work", default="runs/benchmarks", help="where runs are made, and made again")
    options = parser.parse_args()

    # Before any library starts its threads.
    os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(options.threads)))
    os.environ.update(ONLY_AVX2 if options.avx2 else {})
    sys.stdout.reconfigure(line_buffering=True)
    machine = processor() + (", held to AVX2" if options.avx2 else "")
    print(f"{machine}, {options.threads} threads. Figures are medians (least to most) of {options.rounds} rounds.")
    if options.device.startswith("cuda"):
        import torch

        if not torch.cuda.is_available():
            print("Skipped: there is no CUDA GPU.")
            return
        print(torch.cuda.get_device_name(options.device))
    usual = ["cpu", "fista"] if options.input.endswith(".npz") else ["whole", "search", "stages", "learning"]
    for part in options.only or usual:
        getattr(import_module(f"benchmarks.{MODULES[part]}"), part)(options)


if __name__ == "__main__":
    main()
