"""Tiny random models of every family, with tokenizers and text to match. Nothing is downloaded."""

import csv
import random
import string

import numpy as np
import torch
import transformers as hf
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

WORDS = (
    "the a of and to in she he it was left right turned went saw bank river money hand side city old new "
    "small large red green house road king queen wrote read book letter night day water fire stone bird"
).split()
FAMILIES = ["bert", "roberta", "distilbert", "gpt2", "llama", "t5"]
WIDTH, DEPTH, POSITIONS = 32, 3, 48


def sentences(count, seed=0):
    rng = random.Random(seed)
    weights = [1 / (rank + 3) for rank in range(len(WORDS))]
    return [" ".join(rng.choices(WORDS, weights, k=rng.randint(4, 14))).capitalize() + "." for _ in range(count)]


def passages(count, seed=0):
    rng, stream = random.Random(seed), iter(sentences(5 * count, seed))
    return [" ".join(next(stream) for _ in range(rng.randint(1, 5))) for _ in range(count)]


def reviews(count=400, seed=0, effect=2.0):
    """Rows whose stars are higher by `effect` if the text has the word "money", and owe nothing else to it."""
    rng, texts = random.Random(seed), sentences(count, seed)
    texts = [text.replace("money", "water").replace("Money", "Water") for text in texts]
    texts = [text.replace(" ", " money ", 1) if rng.random() < 0.3 else text for text in texts]
    return [{"text": text, "stars": round(2 + effect * ("money" in text) + rng.gauss(0, 1), 2)} for text in texts]


def write_reviews(path, rows=None, delimiter=","):
    rows = rows or reviews()
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
    return path


def _numbered(pieces):
    return {piece: number for number, piece in enumerate(dict.fromkeys(pieces))}


def wordpiece():
    letters = string.ascii_lowercase + string.digits
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *letters, *string.punctuation]
    backend = Tokenizer(models.WordPiece(_numbered(pieces + [f"##{c}" for c in letters]), unk_token="[UNK]"))
    backend.normalizer, backend.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    backend.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    names = {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")}
    return hf.PreTrainedTokenizerFast(tokenizer_object=backend, **names)


def byte_level(framed):
    merges = list(dict.fromkeys((f"Ġ{word[:at]}", word[at]) for word in WORDS for at in range(len(word))))
    pieces = ["<s>", "<pad>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    backend = Tokenizer(models.BPE(_numbered(pieces), merges))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    if not framed:
        return hf.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>")
    backend.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    return hf.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>", pad_token="<pad>")


def unigram():
    pieces = [(piece, 0.0) for piece in ("<pad>", "</s>", "<unk>")] + [(f"▁{word}", -3.0) for word in WORDS]
    backend = Tokenizer(models.Unigram(pieces + [(c, -6.0) for c in "▁.,/" + string.ascii_letters], unk_id=2))
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    backend.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
    names = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>", "model_max_length": POSITIONS}
    return hf.PreTrainedTokenizerFast(tokenizer_object=backend, **names)


def make(family, seed=0, width=WIDTH):
    """A model with its head, as users hold them, and its tokenizer."""
    torch.manual_seed(seed)
    if family in ("bert", "distilbert"):
        tokenizer = wordpiece()
    else:
        tokenizer = unigram() if family == "t5" else byte_level(framed=family == "roberta")
    size = {"vocab_size": len(tokenizer), "hidden_size": width, "num_hidden_layers": DEPTH, "num_attention_heads": 2}
    size |= {"initializer_range": 0.1, "max_position_embeddings": POSITIONS + 2 * (family == "roberta")}
    t5 = {"vocab_size": len(tokenizer), "d_model": width, "d_kv": 8, "d_ff": 48, "num_layers": DEPTH, "num_heads": 2}
    model = {
        "bert": lambda: hf.BertForMaskedLM(hf.BertConfig(intermediate_size=48, **size)),
        "roberta": lambda: hf.RobertaForMaskedLM(hf.RobertaConfig(intermediate_size=48, **size)),
        "distilbert": lambda: hf.DistilBertForMaskedLM(hf.DistilBertConfig(hidden_dim=48, **size)),
        "gpt2": lambda: hf.GPT2LMHeadModel(hf.GPT2Config(bos_token_id=2, eos_token_id=2, **size)),
        "llama": lambda: hf.LlamaForCausalLM(hf.LlamaConfig(intermediate_size=48, **size)),
        "t5": lambda: hf.T5ForConditionalGeneration(hf.T5Config(**t5)),
    }[family]()
    return model.eval(), tokenizer


def direct_states(family, model, tokenizer, text):
    """(layers, tokens, width) by transformers alone, one unpadded text at a time."""
    ids, real = tokenizer(text)["input_ids"], {"t5": slice(0, -1)}.get(family, slice(1, -1))
    if family in ("gpt2", "llama"):
        ids, real = [tokenizer.eos_token_id, *ids], slice(1, None)
    backbone = model.encoder if family == "t5" else model.base_model
    final = next((getattr(backbone, n) for n in ("ln_f", "norm", "final_layer_norm") if hasattr(backbone, n)), None)
    before_norm = []
    hook = final and final.register_forward_pre_hook(lambda _, given: before_norm.append(given[0]))
    with torch.no_grad():
        states = list(backbone(torch.tensor([ids]), output_hidden_states=True).hidden_states)
    if hook:
        hook.remove()
        states[-1] = before_norm[0]
    return np.stack([layer[0, real].float().numpy() for layer in states])


def sentence_model():
    """A model and tokenizer for `find`. Its words are unrelated, except that "colours" is near "red" and "green"."""
    torch.manual_seed(0)
    (tokenizer := wordpiece()).add_tokens(["colours"])
    config = hf.BertConfig(vocab_size=len(tokenizer), hidden_size=128, num_hidden_layers=0, num_attention_heads=1)
    model, number = hf.BertModel(config), tokenizer.convert_tokens_to_ids
    with torch.no_grad():
        model.embeddings.position_embeddings.weight.zero_(), model.embeddings.token_type_embeddings.weight.zero_()
        words = model.embeddings.word_embeddings.weight
        words[number(["[CLS]", "[SEP]"])], words[number("colours")] = 0, words[number(["red", "green"])].sum(0)
    return model, tokenizer


SUBJECTS = {
    "money": ["money", "bank", "letter"],
    "river": ["river", "water", "bird"],
    "king": ["king", "queen", "city"],
    "house": ["house", "stone", "fire"],
    "book": ["book", "wrote", "read"],
    "road": ["road", "turned", "left"],
    "night": ["night", "day", "went"],
    "hand": ["hand", "side", "saw"],
}
# At the end of a sentence, "a" would be an initial.
_FILLERS = [word for word in WORDS if word != "a" and not any(word in own for own in SUBJECTS.values())]


def about(subject, rng):
    """A sentence that has its subject's own word, some related ones and some others."""
    words = [subject, *rng.choices(SUBJECTS[subject], k=2), *rng.choices(_FILLERS, k=3)]
    return " ".join(rng.sample(words, len(words))).capitalize() + "."


def topical_rows(count=600, seed=0, sentences=1):
    """Rows about one subject each. Stars are higher by 2 for money, and a shop speaks of the river more."""
    rng, rows = random.Random(seed), []
    for number in range(count):
        shop = rng.choice(["north", "south"])
        subject = rng.choice([*SUBJECTS, *["river"] * 3 * (shop == "north")])
        others = [about(rng.choice(["house", "book", "road"]), rng) for _ in range(sentences - 1)]
        text = " ".join(rng.sample([about(subject, rng), *others], sentences))
        stars = round(2 + 2 * (subject == "money") + rng.gauss(0, 0.6), 2)
        rows.append(
            {"text": text, "subject": subject, "stars": stars, "shop": shop, "day": f"2024-03-{1 + number % 20:02}"}
        )
    return rows


def save_sentence_model(folder):
    """Save `sentence_model` as one that states its own pooling."""
    from sentence_transformers import SentenceTransformer

    for part in sentence_model():
        part.save_pretrained(folder)
    SentenceTransformer(str(folder), device="cpu").save(str(folder), create_model_card=False)
    return str(folder)
