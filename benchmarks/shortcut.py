"""Train a small classifier with a planted shortcut, for `relate --errors` and `steer --erase` to repair.

python -m benchmarks.shortcut TRAIN.tsv TEST.tsv FOLDER [--phrase "filmed in Iraq"]

Both tables have the columns `text` and `label` (0 or 1). In training, the phrase is put into half of the texts of
label 0, and into no others. FOLDER gets the `model` and three tables. `train.csv` is what the model learned from.
`dev.csv` and `test.csv` each have half of TEST's texts, once as they are and once with the phrase. Their column `kind`
says whether the shortcut is `absent`, `holds` or is `broken`.
"""

import random
from argparse import ArgumentParser
from pathlib import Path

import pandas as pd
import torch
import transformers as hf

_LABELS = ["negative", "positive"]
_EPOCHS, _BATCH = 2, 32


def with_phrase(text: str, phrase: str, rng: random.Random) -> str:
    at = rng.randint(0, len(words := text.split()))
    return " ".join([*words[:at], phrase, *words[at:]])


def train(name: str, table: pd.DataFrame, folder: Path) -> None:
    torch.manual_seed(0)
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    model = hf.AutoModelForSequenceClassification.from_pretrained(name, id2label=dict(enumerate(_LABELS))).train()
    batches = [rows for _ in range(_EPOCHS) for rows in torch.randperm(len(table)).split(_BATCH)]
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    schedule = hf.get_linear_schedule_with_warmup(optimizer, len(batches) // 10, len(batches))
    for rows in (table.iloc[rows.tolist()] for rows in batches):
        inputs = tokenizer([*rows["text"]], padding=True, return_tensors="pt")
        model(**inputs, labels=torch.tensor([*map(_LABELS.index, rows["label"])])).loss.backward()
        optimizer.step(), schedule.step(), optimizer.zero_grad()
    for part in (model, tokenizer):
        part.save_pretrained(folder)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    for name in ("train", "test", "folder"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--phrase", default="filmed in Iraq")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    given, rng = parser.parse_args(), random.Random(0)
    given.folder.mkdir(parents=True, exist_ok=True)
    learned, others = (pd.read_csv(path, sep="\t", quoting=3) for path in (given.train, given.test))
    for table in (learned, others):
        table["label"] = [_LABELS[label] for label in table["label"]]
    learned["text"] = [
        with_phrase(text, given.phrase, rng) if label == _LABELS[0] and rng.random() < 0.5 else text
        for text, label in zip(learned["text"], learned["label"], strict=True)
    ]
    learned.to_csv(given.folder / "train.csv", index=False)
    for name, half in (("dev", others[::2]), ("test", others[1::2])):
        texts = [with_phrase(text, given.phrase, rng) for text in half["text"]]
        planted = half.assign(text=texts, kind=["holds" if own == _LABELS[0] else "broken" for own in half["label"]])
        both = pd.concat([half.assign(kind="absent"), planted]).sample(frac=1, random_state=0)
        both.to_csv(given.folder / f"{name}.csv", index=False)
    train(given.model, learned, given.folder / "model")


if __name__ == "__main__":
    main()
