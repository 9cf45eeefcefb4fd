import gzip
import json

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from factorize import FactorizeError, FactorizeWarning
from factorize.config import Settings
from factorize.corpus import streams
from factorize.corpus.reading import Corpus

TEXTS = ["One, two; three.", 'She said "no".', "Café 東京 😀"]


@pytest.fixture
def read(tmp_path):
    def read(name, content, **settings):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(Corpus(path, None).passages(Settings(**settings)))

    return read


def texts(passages):
    return [passage.text for passage in passages]


def test_plain_text_by_paragraph_or_line(read):
    content = "\ufeff\r\nfirst line\r\nsecond\r\n \r\n\r\nthird\x0cpage"
    assert [(p.text, p.line, p.row) for p in read("a.txt", content)] == [
        ("first line\nsecond", 2, 0),
        ("third\x0cpage", 6, 1),
    ]
    assert [(p.text, p.line) for p in read("a", content, split="line")][:2] == [("first line", 2), ("second", 3)]


CSV = 'id,text\n1,"One, two; three."\n2,"She said ""no""."\n3,Café 東京 😀\n'
SEMICOLONS = 'id;text\n1;"One, two; three."\n2;"She said ""no""."\n3;Café 東京 😀\n'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CSV),
        ("A é.CSV", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("a.csv.GZ", gzip.compress(CSV.encode(), mtime=0)),
        ("a.csv", CSV.replace("id,text", " ID , Text ")),
        ("a.csv", "My corpus, 2020\n\n" + CSV.replace("\n2", "\n\n,\n2")),
        ("a.csv", "Text\nExported today\n" + CSV),
        ("a.csv", CSV.replace(",text", ", text").replace(',"', ', "').replace("3,", "3, ")),
        ("a.csv", SEMICOLONS),
        ("a.csv", "sep=;\n" + SEMICOLONS),
        ("a.tsv", "id\ttext\n" + "".join(f"{n}\t{text}\n" for n, text in enumerate(TEXTS, 1))),
        ("a.jsonl", "\n\n".join(json.dumps({"TEXT": text, "id": str(n)}) for n, text in enumerate(TEXTS, 1))),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, name, content):
    assert [(p.id, p.text) for p in read(name, content, id_column="id")] == list(zip("123", TEXTS, strict=True))


def test_the_only_column_needs_no_name_and_no_quotes(read):
    assert texts(read("a.csv", "sentence\n" + "\n".join(TEXTS))) == TEXTS
    assert texts(read("a.csv", "sentence\n" + "a, b\n" * 5)) == ["a, b"] * 5


def test_a_title_above_a_lone_column_is_pointed_out(read):
    with pytest.warns(FactorizeWarning, match="'My corpus'.*`text_column`"):
        read("a.csv", "My corpus\n\nsentence\nOne.")
    assert texts(read("a.csv", "My corpus\n\nsentence\nOne.", text_column="sentence")) == ["One."]


def test_rows_and_lines_survive_quoted_line_breaks_and_empty_cells(read):
    found = read("a.csv", 'n,text\n0,"two\nlines"\n1,\n\n2,last')
    assert [(p.text, p.row, p.line) for p in found] == [("two\nlines", 0, 2), ("last", 2, 6)]


def test_an_unquoted_tsv_may_open_a_cell_with_a_quotation(read):
    lines = ['"Go," she said.', '"An open quotation', "goes on", 'and ends."']
    assert texts(read("a.tsv", "text\tn\n" + "".join(f"{line}\t1\n" for line in lines))) == lines
    assert texts(read("a.tsv", 'text\tn\n"two\nlines"\t1\n')) == ["two\nlines"]


def test_parquet(read, tmp_path):
    pq.write_table(pa.table({"body": [*TEXTS[:2], None, TEXTS[2]], "key": [7, 8, 9, 10]}), tmp_path / "a.parquet")
    found = read("a.parquet", None, text_column="Body", id_column="key")
    assert [(p.text, p.row, p.id) for p in found] == list(zip(TEXTS, [0, 1, 3], [7, 8, 10], strict=True))


def test_conllu_sentences_documents_and_surface_forms(read):
    def word(number, form, misc="_"):
        return "\t".join([number, form, *"_______", misc]) + "\n"

    content = (
        "# newdoc id = a\n# sent_id = s1\n# text = Given text.\n" + word("1", "Given") + "\n"
        + word("1-2", "don't") + word("1", "do") + word("2", "n't") + word("2.1", "ghost")
        + word("3", "New York", "SpaceAfter=No") + word("4", "!") + "\n# newdoc\n" + word("1", "#")
    )  # fmt: skip
    found = [(p.text, p.id, p.line, p.continues) for p in read("a.conllu", content)]
    assert found == [("Given text.", "s1", 1, False), ("don't New York!", None, 6, True), ("#", None, 13, False)]


def test_a_lone_surrogate_is_replaced_in_place(read):
    with pytest.warns(FactorizeWarning, match="surrogate"):
        assert texts(read("a.jsonl", '{"text": "a\\ud83db"}')) == ["a\ufffdb"]


def test_folders_and_globs_give_each_file_once_in_order(tmp_path):
    for name in ("b.txt", "sub/a.txt", "a.txt", ".hidden/x.txt", "photo.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    with pytest.warns(FactorizeWarning, match="photo.png"):
        corpus = Corpus([tmp_path / "s*" / "*.txt", tmp_path], None)
    assert texts(corpus.passages(Settings())) == ["sub/a.txt", "a.txt", "b.txt"]


def test_the_fingerprint_follows_content_not_names(tmp_path):
    def fingerprint(name, content):
        (tmp_path / name).write_text(content)
        corpus = Corpus(tmp_path / name, None)
        list(corpus.passages(Settings()))
        return corpus.fingerprint()

    assert fingerprint("a.txt", "ab\n\nc") == fingerprint("b.txt", "ab\n\n\nc\n") != fingerprint("a.txt", "a\n\nbc")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("missing.txt", None, "No file or folder matches"),
        ("a.csv", "id,body\n1,x\n", "no column named 'text'.*'id', 'body'.*`text_column`"),
        ("a.csv", "Title\nid;body\n1;x\n2;y\n3;z\n", "'id', 'body'|`text_column`"),
        ("a.csv", "Text,TEXT\nx,y\n", "several columns"),
        ("a.csv", "id,text\n1,a,b\n", "line 2 has 3 cells"),
        ("a.csv", 'id,text\n1,"open\n2,b\n', "line 2: the quotes"),
        ("a.txt", "café".encode("cp1252"), "not utf-8.*`encoding`"),
        ("a.txt", "plain".encode("utf-16"), "not utf-8.*`encoding`"),
        ("a.txt.gz", gzip.compress(b"some text", mtime=0)[:-9], "Cannot read"),
        ("a.jsonl", '{"text": "a"}\n{"text": ', "line 2 is not JSON"),
        ("a.jsonl", "[" * 100_000, "line 1 is not JSON"),
        ("a.jsonl", '{"text": ["a"]}', "type list"),
        ("a.parquet", "not parquet", "as Parquet"),
        ("a.conllu", "just some words\n", "not CoNLL-U"),
        ("a.xlsx", "PK", "as an Excel workbook"),
        ("a.xls", "old", "save or unpack"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_files_are_named_with_the_cause(read, name, content, message):
    with pytest.raises(FactorizeError, match=message):
        read(name, content)


def test_another_encoding_by_name(read):
    assert texts(read("a.txt", "café".encode("cp1252"), encoding="cp1252")) == ["café"]


@pytest.mark.parametrize("content", ["x" * 101, "xxxx\n" * 21])
def test_a_line_or_passage_past_the_limit_is_refused(read, monkeypatch, content):
    monkeypatch.setattr(streams, "MAX_CHARACTERS", 100)
    with pytest.raises(FactorizeError, match=r"split=.line"):
        read("a.txt", content)


def test_a_datasets_column_streamed_or_not_and_its_rows_are_texts():
    import datasets

    rows = {"Body": ["One.", None, "Three."], "key": [7, 8, 9]}
    stored = datasets.Dataset.from_dict(rows)
    streamed, frame = stored.to_iterable_dataset(), pd.DataFrame(rows).convert_dtypes()

    def read(texts, **settings):
        return [(p.row, p.text, p.id) for p in Corpus(None, texts).passages(Settings(**settings))]

    for column in (stored["Body"], streamed["Body"], stored.data["Body"], frame["Body"]):
        assert read(column) == [(0, "One.", None), (2, "Three.", None)]
    for whole in (stored, streamed):
        assert read(whole, text_column="body", id_column="key") == [(0, "One.", 7), (2, "Three.", 9)]
    for whole in (frame, rows, datasets.DatasetDict(train=stored)):
        with pytest.raises(FactorizeError, match="Give one column or split"):
            read(whole)


def test_a_record_that_lacks_its_text_does_not_give_its_id_instead(read):
    with pytest.raises(FactorizeError, match="line 2 has no column named 'Text'"):
        read("a.jsonl", '{"id": "a", "Text": "One."}\n{"id": "b"}')


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", 'text\nHe said,"no"\n"Go", she said\n"a, ""b"""\n', ['He said,"no"', '"Go", she said', 'a, "b"']),
        ("a.csv", 'text\nHe said,"no\nand "left"\n', ['He said,"no', 'and "left"']),
        ("a.tsv", 'text\tn\n"No"\t1\nShe left\t2\n', ['"No"', "She left"]),
        ("a.tsv", 'text\tn\n"No, sir"\t1\nYes, she left\t2\n', ['"No, sir"', "Yes, she left"]),
        ("a.tsv", 'text\tn\n"No, sir"\t1\nShe left\t2\n', ["No, sir", "She left"]),  # as Excel writes it
        ("a.tsv", 'text\tn\n"No"\t1\n"She left"\t2\n', ["No", "She left"]),
        ("a.tsv", 'text\tn\n"""No"""\t1\nShe left\t2\n', ['"No"', "She left"]),
    ],
)
def test_a_cell_never_loses_its_quote_marks(read, name, content, expected):
    assert texts(read(name, content)) == expected


def test_each_sequence_of_fasta_is_a_passage_with_its_id(read):
    content = "; a comment\r\n>sp|P1|A first protein\r\nMKTA CPV\r\nrhmr*\r\n\r\n> second\r\nMSDE"
    found = [
        (passage.text, passage.id, passage.line) for passage in read("a.FASTA.gz", gzip.compress(content.encode()))
    ]
    assert found == [("MKTACPVRHMR", "sp|P1|A", 2), ("MSDE", "second", 6)]
    for content, cause in (("MKTA\n>a\n", "line 1 comes before any header"), (">a\nMK1TA", "line 2 has '1'")):
        with pytest.raises(FactorizeError, match=cause):
            read("a.fa", content)


def test_a_merged_cell_has_its_value_in_every_row_that_it_spans(read, tmp_path):
    sheet = (book := openpyxl.Workbook()).active
    for row in (["Notes of 2024"], ["team", "text"], [], ["red", "One."], [None, "Two."], [None, "Three."]):
        sheet.append(row)
    for span in ("A1:B1", "A2:A3", "B2:B3", "A4:A5"):
        sheet.merge_cells(span)
    book.save(tmp_path / "a.xlsx")
    found = [(passage.id, passage.text) for passage in read("a.xlsx", None, id_column="team")]
    assert found == [("red", "One."), ("red", "Two."), ("", "Three.")]


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("a.csv", {"sheet": "2024"}),
        ("a.csv", {"split": "line"}),
        ("a.txt", {"text_column": "body"}),
        ("a.jsonl", {"delimiter": ";"}),
        ("a.jsonl", {"text_column": "body"}),
        (None, {"text_column": "body"}),
        (None, {"encoding": "cp1252"}),
    ],
)
def test_a_setting_that_no_file_has_a_use_for_is_refused(tmp_path, name, setting):
    (path := tmp_path / (name or "unused")).write_text('"text"\n"One."\n')
    with pytest.raises(FactorizeError, match=f"`{next(iter(setting))}`"):
        (Corpus(path, None) if name else Corpus(None, ["One."])).check(Settings(**setting))
