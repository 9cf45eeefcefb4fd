"""Each format, however people save it, gives the clean file's passages or a message that names the cause."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import threading
import tracemalloc
import warnings
from types import SimpleNamespace

import datasets
import openpyxl
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from factorize import FactorizeError, FactorizeWarning
from factorize.config import Settings, parse_settings
from factorize.corpus import streams
from factorize.corpus.reading import Corpus
from factorize.corpus.streams import zstd

TEXTS = ["She left the bank early.", 'He said "no", and went home.', "Café 東京 😀 was wide.", "A bird sat on a stone."]
ROWS = [{"id": number, "text": text} for number, text in enumerate(TEXTS)]
FRAME = pd.DataFrame(ROWS)
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
reusing_a_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def passages(path, **flags):
    return list(Corpus(path, None).passages(Settings(**parse_settings(flags))))


@pytest.fixture
def read(tmp_path):
    """Any warning is an error here, so a right result is also a quiet one."""

    def read(name, content, **flags):
        path = tmp_path / name
        if callable(content):
            content(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with warnings.catch_warnings():
            warnings.simplefilter("error", FactorizeWarning)
            return [passage.text for passage in passages(path, **flags)]

    return read


def workbook(**sheets):
    def save(path):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save(path)

    return save


CELLS = [["id", "text"], *([row["id"], row["text"]] for row in ROWS)]
NESTED = [{"Post": {"body": text, "tags": ["x", text]}, "n": number} for number, text in enumerate(TEXTS)]
TWO_FRAMES = zstd.compress(LINES[:50].encode()) + zstd.compress(LINES[50:].encode())
NO_HEADER = FRAME.to_csv(header=False, index=False, sep="\t")


@pytest.mark.parametrize(
    ("name", "content", "flags"),
    [
        ("a.json", json.dumps(ROWS), {}),
        ("a.json", "\ufeff\r\n" + json.dumps(ROWS, indent=2, ensure_ascii=False).replace("\n", "\r\n"), {}),
        ("a.jsonl", json.dumps([*TEXTS, None]), {}),
        ("a.json", json.dumps([*ROWS, {"id": 9, "text": float("nan")}]), {}),
        ("a.json", "\n".join(json.dumps(row, indent=1) for row in ROWS), {}),
        ("a.json", json.dumps(ROWS).encode("utf-16"), {"encoding": "utf-16"}),
        ("a.json", json.dumps([*NESTED, {"Post": None}]), {"text_column": "post.body"}),
        ("a.json", json.dumps(NESTED), {"text_column": "Post.tags.1"}),
        ("a.json", json.dumps([{"post.body": text} for text in TEXTS]), {"text_column": "post.body"}),
        ("a.parquet", lambda path: pq.write_table(pa.Table.from_pylist(NESTED), path), {"text_column": "post.body"}),
        ("a.jsonl.bz2", bz2.compress(LINES.encode()), {}),
        ("a.JSONL.XZ", lzma.compress(LINES.encode()), {}),
        ("a.jsonl.zst", TWO_FRAMES, {}),
        ("dump.zst", TWO_FRAMES, {"format": "jsonl"}),
        ("a.parquet.xz", lzma.compress(FRAME.to_parquet()), {}),
        ("a.parquet", FRAME[["text"]].rename(columns={"text": "b"}).set_axis([3, 1, 7, 2]).to_parquet(), {}),
        ("a.feather", lambda path: pyarrow.feather.write_feather(FRAME, path), {}),
        ("a.xlsx", lambda path: FRAME.to_excel(path), {}),
        ("a.xlsx", workbook(notes=[["About"]], rows=[["Reviews"], [], *CELLS[:3], [], *CELLS[3:]], empty=[]), {}),
        ("a.xlsx", workbook(a=[["text"], ["Other."]], B=[[None, *row] for row in CELLS]), {"sheet": "b"}),
        ("a.xlsx", workbook(a=CELLS[1:]), {"no_header": True}),
        ("a.tsv", NO_HEADER, {"no_header": True}),
        ("a.csv", FRAME.assign(label="good").to_csv(header=False, sep=";"), {"no_header": True}),
        ("a.csv", FRAME.assign(b="Some other text.").to_csv(header=False), {"no_header": True, "text_column": 2}),
        ("a.csv", "\n".join(TEXTS), {"no_header": True}),
        ("a.csv", "Exported,2020\n" + FRAME.to_csv(index=False), {}),
        ("a.csv", "Source,Twitter\n" + FRAME.to_csv(index=False), {}),
        ("a.csv", "Source,Twitter\n" + FRAME.assign(id="x").to_csv(index=False), {"header_line": 2}),
        ("a.csv", FRAME.rename(columns={"text": "b"}).assign(type="text").to_csv(), {"text_column": "b"}),
        ("a.dat", FRAME.to_csv(), {"format": "CSV"}),
        ("a.csv", "Text,2020\n" + FRAME.to_csv(index=False), {}),
        ("a.parquet.gz", FRAME.to_parquet(compression="gzip"), {}),
        ("a.txt", "\n\n".join(TEXTS).encode("utf-16-le"), {"encoding": "utf-16-le"}),
        ("a.csv", ("\ufeff" + FRAME[["text"]].to_csv(index=False)).encode("utf-16-be"), {"encoding": "utf-16-be"}),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 14 else "",
)
def test_a_file_gives_the_clean_files_passages(read, name, content, flags):
    assert read(name, content, **flags) == TEXTS


SAYS_TEXT = "id,body,type\n1,She left the bank.,text\n2,He went home.,image\n3,A river ran.,text\n"
STRAY_QUOTE = 'id\ttext\n1\t"I know\n\n2\tfoo bar\n3\tshe said"\n4\tend\n'


@pytest.mark.parametrize(
    ("name", "content", "flags", "message"),
    [
        ("a.csv", SAYS_TEXT, {}, "no column named 'text'.*'body'.*`text_column`"),
        ("a.csv", SAYS_TEXT, {"text_column": "text"}, "no column named 'text'"),
        ("a.csv", "word,type\ncat,image\ndog,text\nbird,image\n", {}, "no column named 'text'"),
        ("a.csv", SAYS_TEXT.partition("\n")[2], {}, "looks like a row.*`no_header=True`"),
        ("a.csv", "word\ncat\ntext\ndog\n", {}, "line 3 says 'text'.*`header_line=3`"),
        ("a.csv", "Source,Twitter\nid,text\n1,One.\n", {}, "`header_line`"),
        ("a.xlsx", workbook(a=list(csv.reader(io.StringIO(SAYS_TEXT)))), {}, "no column named 'text'"),
        ("a.tsv", NO_HEADER, {}, "`no_header=True`"),
        ("a.csv", pd.Series(["the king", "left it", "she saw"]).to_csv(), {"text_column": "0"}, "`header_line`"),
        ("a.jsonl", json.dumps([{"role": "user", "content": "a"}]), {}, "one message of a chat"),
        ("a.tsv", NO_HEADER, {"text_column": "0"}, "`no_header=True`"),
        ("a.tsv", NO_HEADER, {"text_column": "0", "no_header": True}, "counted from 0"),
        ("a.tsv", "One thing.\tAnother thing.\n" * 3, {"no_header": True}, "`text_column`"),
        ("a.tsv", STRAY_QUOTE, {}, "lines 2 to 5: the quoting is ambiguous.*quoting=.none"),
        ("a.txt", "She left.\n\nHe went.".encode("utf-16-le"), {}, "a.txt is not utf-8.*NUL characters.*`encoding`"),
        ("a.txt", "Она ушла домой рано.\nОн тоже.".encode("utf-16-le"), {}, "NUL characters"),
        ("a.csv", FRAME[:2].to_csv().encode("utf-16-be"), {}, "NUL characters.*`encoding`"),
        ("a.json", json.dumps(ROWS).encode("utf-16-le"), {}, "NUL characters.*`encoding`"),
        ("a.jsonl", LINES.encode("utf-16"), {"encoding": "cp1252"}, "not cp1252.*NUL characters"),
        ("a.txt", "\r\n\r\n\r\nОна ушла.".encode("utf-16-le"), {}, "NUL characters"),
        ("a.txt", "She left.".encode("utf-16-le"), {"encoding": "utf-16"}, "utf-16-le"),
        ("a.dat", SAYS_TEXT, {"text_column": "body"}, "no use for `text_column`.*`format`.*csv"),
        ("a.txt", LINES, {"id_column": "id"}, "no use for `id_column`.*`format`"),
        ("a.json", json.dumps(ROWS)[:-1], {}, "line 1 is not JSON.*one complete array"),
        ("a.json", json.dumps(ROWS, indent=1)[:-20], {}, "line 16 is not JSON"),
        ("a.json", json.dumps(ROWS) * 2, {}, "Extra data.*one complete array"),
        ("a.json", "\n\n[\n" + LINES.replace("\n", ",\n") + "]", {}, "line [78] is not JSON"),
        ("a.json", "\n" + LINES + "{", {}, "line 6 is not JSON"),
        ("a.json", json.dumps({"n": 4, "data": ROWS}, indent=1), {}, "items of 'data'"),
        ("a.json", FRAME.to_json(), {}, 'orient="records"'),
        ("a.json", json.dumps(NESTED), {"text_column": "post"}, r"text_column=.post\.body"),
        ("a.json", json.dumps(NESTED), {"text_column": "post.text"}, "no column named 'text'.*'body', 'tags'"),
        ("a.jsonl.zst", TWO_FRAMES[:-5], {}, "Cannot read"),
        ("a.jsonl.xz", LINES, {}, "Cannot read"),
        ("a.arrow", "not arrow at all", {}, "Cannot read"),
        ("a.xlsx", workbook(a=CELLS, b=CELLS), {}, "several sheets.*`sheet`: 'a', 'b'"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 14 else "",
)
def test_a_file_that_cannot_be_read_as_meant_names_the_cause_and_the_flag(read, name, content, flags, message):
    with pytest.raises(FactorizeError, match=message):
        read(name, content, **flags)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "".join(f"Sentence number {n} stands alone .\n" for n in range(9)) + "\nEnd.", "split=.line"),
        ("a.txt", "one tweet\nanother tweet\na third", "split=.line"),
        ("a.csv", "Thanks\nSee you later.\n", "'Thanks'.*`no_header=True`"),
        ("a.tsv", "id\ttext\n1\tfirst line\nsecond line\n", "line 3 has 1 cell"),
        ("a.csv", FRAME[["text"]].to_csv(index_label=False), "every row starts with a number"),
        ("a.csv", 'id,text\n1,"I know\n2,she said"\n', "quoting=.none"),
        ("a.xlsx", workbook(a=[["text"], ["=) is a smile"]]), "read as they were typed"),
    ],
)
def test_a_doubtful_reading_gets_a_hint(read, name, content, message):
    with pytest.raises(FactorizeWarning, match=message):
        read(name, content)


def test_quotes_in_a_tsv_are_read_as_its_writer_meant(read):
    assert read("a.tsv", 'id\ttext\n1\t"def f():\n\treturn 1"\n2\tb\n3\tc\n') == ["def f():\n\treturn 1", "b", "c"]
    kept = ['"I know', "foo bar", 'she said"', "end"]
    assert read("a.tsv", STRAY_QUOTE, quoting="none") == kept
    assert read("a.tsv", STRAY_QUOTE + '5\t"Go," he said\n') == [*kept, '"Go," he said']
    assert read("a.tsv", STRAY_QUOTE, quoting="csv") == ["I know\n\n2\tfoo bar\n3\tshe said", "end"]


@reusing_a_folder
@given(st.lists(st.text('ab1 "\t\n,', min_size=1, max_size=8).filter(str.strip), min_size=1, max_size=5), st.booleans())
def test_a_table_that_pandas_wrote_is_read_rightly_or_called_ambiguous(read, texts, is_text_first):
    frame = pd.DataFrame({"n": range(len(texts)), "text": texts})[["text", "n"] if is_text_first else ["n", "text"]]
    content = frame.to_csv(sep="\t", index=False)
    assert read("a.tsv", content, quoting="csv") == read("a.xlsx", lambda path: frame.to_excel(path)) == texts
    try:
        assert read("a.tsv", content) == texts
    except FactorizeError as error:
        assert "ambiguous" in str(error)


@reusing_a_folder
@given(st.lists(st.text(min_size=1).filter(str.strip), min_size=1), st.sampled_from([None, 1]))
def test_a_json_array_that_python_wrote_gives_its_texts(read, texts, indent):
    rows = [{"n": -1.5e10, "ok": True, "text": text, "none": float("-inf")} for text in texts]
    assert read("a.json", json.dumps(rows, indent=indent)) == texts


def test_a_stray_nul_or_padding_with_nuls_is_kept(read):
    assert read("a.txt", "She left\0 the bank.\n\nHe went home.\0\0\0\0\0\0") == [
        "She left\0 the bank.",
        "He went home.\0\0\0\0\0\0",
    ]


@pytest.mark.parametrize(("name", "pack"), [("a.json", bytes), ("a.json.gz", gzip.compress)])
def test_an_array_that_may_not_fit_in_memory_is_refused_and_json_lines_is_not(read, monkeypatch, name, pack):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=100_000))
    assert read(name, pack(LINES.encode() * 100)) == TEXTS * 100
    with pytest.raises(FactorizeError, match=r"over 10 kB.*JSON Lines"):
        read(name, pack(json.dumps(ROWS * 100).encode()))


@pytest.mark.parametrize(("content", "format"), [(FRAME.to_csv().encode(), "csv"), (FRAME.to_parquet(), "parquet")])
def test_a_pipe_is_read_in_the_format_that_is_named(tmp_path, content, format):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[content]).start()
    corpus, reading = Corpus(pipe, None), Settings(format=format, text_column="text")
    corpus.check(reading)
    assert [passage.text for passage in corpus.passages(reading)] == TEXTS


def test_a_datasets_folder_gives_each_row_once(tmp_path):
    whole = datasets.Dataset.from_list(ROWS)
    datasets.DatasetDict(a=whole, stale=whole).save_to_disk(tmp_path, num_shards={"a": 3})
    datasets.DatasetDict(a=whole.select([0, 1, 2]), b=whole.select([3])).save_to_disk(tmp_path, num_shards={"a": 2})
    datasets.load_from_disk(tmp_path)["a"].map(lambda row: {"text": row["text"].upper()})  # which leaves a cache there
    assert list(tmp_path.glob("a/cache-*.arrow"))
    with warnings.catch_warnings():
        warnings.simplefilter("error", FactorizeWarning)
        assert [passage.text for passage in passages(tmp_path)] == TEXTS


def test_a_linked_folder_is_read_once_even_in_a_circle(tmp_path):
    for name in ("corpus/a.txt", "elsewhere/b.txt"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(name)
    (tmp_path / "corpus/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "corpus")
    assert [passage.text for passage in passages(tmp_path / "corpus")] == ["corpus/a.txt", "elsewhere/b.txt"]


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress, zstd.compress])
def test_a_file_that_unpacks_past_the_limit_is_refused_before_its_first_passage(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(streams, "FREE_BYTES", 3_000_000)
    ending = {"gzip": "gz", "bz2": "bz2", "lzma": "xz"}.get(pack.__module__, "zst")
    (path := tmp_path / f"a.txt.{ending}").write_bytes(pack(b"a\n\n" * 1_500_000))
    with pytest.raises(FactorizeError, match="over 200 times its size"):
        next(Corpus(path, None).passages(Settings()))


def test_json_lines_is_never_in_memory_whole(tmp_path):
    rows = [{"post": {"body": f"{number} {'word ' * 200}"}} for number in range(5000)]
    (path := tmp_path / "a.json").write_text("\n".join(map(json.dumps, rows)))
    tracemalloc.start()
    count = sum(1 for _ in Corpus(path, None).passages(Settings(text_column="post.body")))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 5000 and peak < path.stat().st_size / 4
