"""The checkpoint from which an interrupted `train` resumes. It holds the learner's state and the learning curve."""

import msgspec
import numpy as np

from factorize.learning.learner import LearnerState
from factorize.learning.tiered_learner import TieredState
from factorize.learning.tiers import Phase
from factorize.store.arrays import ArrayFile, Strings, pack_strings
from factorize.store.folder import Folder
from factorize.store.manifest import CurvePoint
from factorize.store.parts import SCRATCH
from factorize.store.writer import Writer

CHECKPOINT = f"{SCRATCH}/learner.h5"
_TINY = 1e-30


def write_checkpoint(writer: Writer, state: LearnerState | TieredState, curve: list[CurvePoint]) -> None:
    writer.put(CHECKPOINT, {**state.arrays(), **pack_strings("curve", [msgspec.json.encode(curve).decode()])})


def read_curve(folder: Folder) -> list[CurvePoint]:
    with folder.read(CHECKPOINT) as file:
        try:
            return msgspec.json.decode(Strings(file, "curve", 1)[0], type=list[CurvePoint])
        except (ValueError, RecursionError):
            raise file.fault("has a malformed learning curve") from None


def _learner_state(file: ArrayFile, factors: int, width: int, steps: int) -> LearnerState:
    curvature, energy = (file.array(name, np.float32, (factors,), 0) for name in ("curvature", "energy"))
    atoms = file.array("atoms", np.float32, (factors, width))
    penalty, step = file.array("penalty", np.float64, (), _TINY), file.array("step", np.int64, (), 0, steps)
    return LearnerState(
        atoms, curvature, energy, float(penalty), int(step), int(file.array("revived", np.int64, (), 0))
    )


def read_state(folder: Folder, factors: int, steps: int) -> LearnerState:
    with folder.read(CHECKPOINT) as file:
        return _learner_state(file, factors, folder.width, steps)


def read_tiered_state(folder: Folder, phases: list[Phase]) -> TieredState:
    with folder.read(CHECKPOINT) as file:
        phase = phases[number := int(file.array("phase", np.int64, (), 0, len(phases) - 1))]
        return TieredState(
            phase=number,
            learning=_learner_state(file, phase.size, folder.width, phase.steps),
            frozen=file.array("frozen", np.float32, (phase.start, folder.width)),
            frozen_penalty=float(file.array("frozen_penalty", np.float64, (), _TINY)),
            weights=file.array("weights", np.float32, (phase.size,), _TINY),
        )
