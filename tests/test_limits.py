"""Input past a limit is refused in a process whose memory and processor time are capped."""

import gzip
import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

CAPPED = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (1_500_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60,) * 2)
import factorize
from factorize.config import Settings, gather_settings
from factorize.corpus.reading import Corpus
for path in sys.argv[1:]:
    try:
        if path.endswith(".toml"):
            gather_settings(None, path, {})
        elif path.endswith("manifest.json"):
            factorize.open_run(path.removesuffix("manifest.json"))
        else:
            sum(1 for _ in Corpus(path, None).passages(Settings()))
        print(json.dumps("read"))
    except factorize.FactorizeError as error:
        print(json.dumps(str(error)))
"""
TOO_LONG = "more than 50,000,000 characters"
FILES = {
    "line.txt.gz": (gzip.compress(b"a" * 10**6) * 100, TOO_LONG),
    "endless.jsonl.gz": (gzip.compress(b"a" * 10**7) * 1000, "over 200 times its size"),
    "passage.txt.gz": (gzip.compress((b"a" * 999 + b"\n") * 1000) * 100, TOO_LONG),
    "field.csv.gz": (gzip.compress(b'id,text\n1,"') + gzip.compress((b"a" * 999 + b"\n") * 1000) * 60, "field larger"),
    "cells.tsv.gz": (gzip.compress(b"\t" * 10**6) * 40, "over 1,000,000 delimiters"),
    "nested.jsonl": (b"[" * 10**6, "is not JSON"),
    "sentence.conllu": (b"1\ta\n" * 200_000, "over 100,000 lines"),
    "nested.toml": (b"layers = " + b"[" * 10_000, "Cannot read the settings"),
    "long.toml": (b"a." * 10**6, "over 20,000 characters"),
    "ranges.toml": (b'layers = "' + b"0-999999," * 2000 + b'0"', "layers in"),
    "factors.toml": (b"factors = 1000000000", "from 2 to 262,144"),
    "manifest.json": (b"[" * 10**6, "nested too deeply"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_each_is_refused_by_its_limit(tmp_path):
    for name, (content, _) in FILES.items():
        (tmp_path / name).write_bytes(content)
    repeated = pa.DictionaryArray.from_arrays(pa.array([0] * 300, pa.int32()), ["a" * 60_000_000])
    pq.write_table(pa.table({"text": repeated}), tmp_path / "a.parquet", compression="zstd", store_schema=False)
    expected = {**{name: message for name, (_, message) in FILES.items()}, "a.parquet": TOO_LONG}
    program = [sys.executable, "-c", CAPPED, *(str(tmp_path / name) for name in expected)]
    done = subprocess.run(program, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    for (name, message), line in zip(expected.items(), done.stdout.splitlines(), strict=True):
        assert message in json.loads(line) and len(line) < 600, name
