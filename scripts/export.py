"""Take a run's factors elsewhere: python scripts/export.py RUN FOLDER"""

import sys
from pathlib import Path

import numpy as np

import factorize


def main(path: str, folder: str) -> None:
    run = factorize.open_run(path)
    arrays = np.load(run.export("npz", Path(folder, "dictionary.npz")))
    print(f"atoms {arrays['atoms'].shape}, importance {arrays['importance'].shape}")
    print(f"tables in {run.export('csv', Path(folder, 'tables'), n=5)}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
