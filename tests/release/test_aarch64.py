"""The kernels compile for Arm, and give certified codes there. It needs Debian, debootstrap and qemu-user."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(not all(map(shutil.which, ["debootstrap", "qemu-aarch64"])), reason="no debootstrap or qemu-user")
def test_the_kernels_run_on_an_emulated_arm_processor(tmp_path):
    system, packages = tmp_path / "system", tmp_path / "packages"
    choice = ["--download-only", "--arch=arm64", "--variant=minbase", "--include=python3,libgomp1"]
    subprocess.run(["debootstrap", *choice, "bookworm", system], check=True)
    for archive in sorted(system.glob("var/cache/apt/archives/*.deb")):
        subprocess.run(["dpkg-deb", "--extract", archive, system], check=True)

    platforms = [f"--platform={name}_aarch64" for name in ("manylinux2014", "manylinux_2_27", "manylinux_2_28")]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--only-binary=:all:", "--python-version=3.11"]
    wanted = ["--constraint", ROOT / "constraints.txt", "numba", "scipy", "threadpoolctl", "lazy_loader"]
    subprocess.run([*pip, *platforms, "--target", packages, *wanted], check=True)

    python = [shutil.which("qemu-aarch64"), "-cpu", "neoverse-n1", "-L", system, system / "usr/bin/python3.11"]
    variables = {"PYTHONPATH": f"{ROOT}:{packages}", "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    # Under emulation, the list of features that the system gives is that of the real processor.
    variables |= {"NUMBA_CPU_NAME": "neoverse-n1", "NUMBA_CPU_FEATURES": "+neon"}
    printed = subprocess.check_output([*python, ROOT / "tests/kernel_check.py", "--solver"], env=variables, text=True)
    assert printed.split() == ["neon"]
