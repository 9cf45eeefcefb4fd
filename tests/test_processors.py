"""The kernels name instructions of their own for some processors, and have a portable form for the others."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from factorize.solvers.kernels.simd import cpu_has

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="these are kinds of x86 processor")


@pytest.mark.parametrize(("name", "feature"), [("x86-64", "sse2"), ("haswell", "avx2"), ("skylake-avx512", "avx512bw")])
def test_integer_arithmetic_is_the_same_on_each_kind_of_processor(name, feature, tmp_path):
    if not cpu_has(feature):
        pytest.skip(f"this processor lacks {feature}")
    variables = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": f"+{feature}", "NUMBA_CACHE_DIR": str(tmp_path)}
    script = Path(__file__).with_name("kernel_check.py")
    printed = subprocess.check_output([sys.executable, script], env=os.environ | variables, text=True)
    assert printed.split() == ([] if feature == "sse2" else [feature])
