"""The derivative of an activation with respect to its state.

On a support `S` the optimum has `atoms[S] @ (state - code @ atoms[S]) = penalty`, so
`code = inv(atoms[S] @ atoms[S].T) @ (atoms[S] @ state - penalty)`. That is linear in the state for as long as the
support holds, and off the support an activation stays zero.
"""

import numpy as np
from scipy.sparse import csr_matrix

from factorize.sparse.threads import serial_blas


def activation_gradients(atoms: np.ndarray, codes: csr_matrix, factor: int) -> np.ndarray:
    """(states, width)"""
    gradients = np.zeros((codes.shape[0], atoms.shape[1]), atoms.dtype)
    with serial_blas():  # its threads would go on spinning in the way of the model's
        for row, gradient in enumerate(gradients):
            support = codes.indices[codes.indptr[row] : codes.indptr[row + 1]]
            if factor in support:
                chosen = atoms[support].astype(np.float64)
                # Least squares, since duplicate atoms make the Gram matrix singular.
                gradient[:] = np.linalg.lstsq(chosen @ chosen.T, (support == factor).astype(float))[0] @ chosen
    return gradients
