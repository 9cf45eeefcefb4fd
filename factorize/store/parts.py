"""The names of what a run folder holds."""

MANIFEST = "manifest.json"
LABELS = "labels.json"
RESULTS = "results"
CARD = "README.md"
SCRATCH = "scratch"  # checkpoints and the like, which go when their stage is finished

# A *part* is one of the stages' files, or a folder of them.
STAGE_OF = {
    "windows.h5": "collect",
    "text": "collect",
    "states": "collect",
    "dictionary.h5": "train",
    "codes": "encode",
    "top": "encode",
    "factors.h5": "encode",
    "index": "index",
}


def part_of(name: str) -> str:
    return name.partition("/")[0]
