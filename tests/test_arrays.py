import io

import h5py
import numpy as np
from hypothesis import given, strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from factorize.store.arrays import pack

ARRAYS = arrays(st.sampled_from(["f2", "f4", "i1", "i8"]), array_shapes(min_dims=0, min_side=0, max_side=20))


@given(st.lists(ARRAYS, min_size=1, max_size=40))
def test_packed_pieces_make_a_file_that_h5py_reads(listed):
    named = {f"array_with_a_long_name_{number}": array.T for number, array in enumerate(listed)}
    with h5py.File(io.BytesIO(b"".join(pack(named)))) as file:
        assert set(file) == set(named)
        for name, array in named.items():
            np.testing.assert_array_equal(file[name][()], array, strict=True)
