"""Settings, defined once for flags, Python keywords, TOML and the manifest.

A setting belongs to the stages that it shapes, and freezes when such a stage starts. One of no stage says only
how this process works, and is never stored.
"""

import codecs
import difflib
import math
import os
import re
import reprlib
import tomllib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from decimal import Decimal
from numbers import Real
from pathlib import Path
from typing import Any

from factorize.errors import FactorizeError, setting, wrong_value

STAGES = ("collect", "train", "encode", "index")
SOLVERS = ("auto", "active-set", "fista", "spams")
SITES = ("residual", "mlp", "attention")
PRESETS = ("demo", "bert", "gpt2", "topics", "paper", "lasso", "best")
EXPORT_FORMATS = ("npz", "safetensors", "npy", "hdf5", "jsonl", "csv", "parquet", "projector", "saelens", "run")
# Each encoder's class is given by name, so that reading a run does not wait for its libraries.
ENCODERS = {
    "lasso": "factorize.dictionary.lasso:LassoEncoder",
    "refit": "factorize.dictionary.refit:RefitEncoder",
    "per-tier": "factorize.dictionary.per_tier:PerTierEncoder",
    "imported": "factorize.dictionary.imported:ImportedEncoder",
}
DEFAULT_SPARSITY = 27
DEFAULT_TOL = 1e-2
DEFAULT_WINDOW = 128
DEFAULT_CHAT_WINDOW = 1024  # a chat is not the model's own unless it is seen from its start
MAX_FACTORS = 1 << 18
MOST_TIERS = 8  # that can be asked for by their number; a larger number is a tier's size
MOST_TIER_SIZES = 32
MOST_SETTINGS_CHARACTERS = 20_000  # of a TOML file, whose parser takes quadratic time on a deep key
PROCESS = ("device", "device_map", "trust_remote_code")  # the settings that say how this process loads a model
IMPORT_ONLY = ("center_writing_weights",)
CORPUS_FORMATS = ("text", "csv", "tsv", "json", "jsonl", "parquet", "arrow", "xlsx", "conllu", "fasta")
# The settings that say how a table is read, and all that say how files become passages.
TABLE_READING = ("format", "encoding", "delimiter", "quoting", "header_line", "sheet")
READING = ("text_column", "split", "no_header", *TABLE_READING)
EMBEDDINGS_HELP = "Embeddings that you have already, one for each row: the name of their column, or a .npy file."

_COUNT = re.compile(r"(\d{1,3}(?:[,_]\d{3})+|\d+(?:\.\d+)?(?:e\d\d?)?)([km]?)")  # 5,000 or 1e5 or 1.5M

PathLike = str | os.PathLike[str]
Parser = Callable[[Any], Any]


def _whole(least: int, most: int = 2**63 - 1) -> Parser:
    def parse(value: Any) -> int:
        if isinstance(value, str) and (match := _COUNT.fullmatch(value.strip().lower())):
            value = Decimal(re.sub("[,_]", "", match[1])) * {"": 1, "k": 1000, "m": 10**6}[match[2]]
        is_number = isinstance(value, Real | Decimal) and not isinstance(value, bool)
        if not is_number or not least <= value <= most or value != int(value):
            limit = f"from {least:,} to {most:,}" if most < 2**63 - 1 else f"of {least:,} or more"
            raise ValueError(f"a whole number {limit}")
        return int(value)

    return parse


def parse_count(value: Any, name: str, least: int) -> int:
    """Return the argument `name` as an int. It may be given as 5000, "5,000" or "5k"."""
    try:
        return _whole(least)(value)
    except ValueError as error:
        raise wrong_value(name, str(error), value) from None


def _positive(value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if isinstance(value, bool) or not 0 < number < math.inf:
        raise ValueError("a positive number")
    return number


def _share(value: Any) -> float:
    if (share := 0.0 if value in (0, "0", "0.0") else _positive(value)) > 0.25:
        raise ValueError("a share from 0 to 0.25")
    return share


def _choice(*choices: str) -> Parser:
    def parse(value: Any) -> str:
        if str(value).lower() not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return str(value).lower()

    return parse


def _text(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise ValueError("a string that is not empty")
    return os.fspath(value)


def _column(value: Any) -> str:
    return str(value) if type(value) is int else _text(value)


def _switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return value


def parse_size(value: Any) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?(?:e\+?\d\d?)?)\s*(?:([kmgt])(i?))?b?", str(value).strip().lower())
    if not match:
        raise ValueError("a size such as 500MB, 20GB or 1.5TiB")
    return int(min(Decimal(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "), 2**63 - 1))


def _encoding(value: Any) -> str:
    try:
        "a".encode(value)
    except (LookupError, TypeError, ValueError):
        raise ValueError("the name of a text encoding, such as utf-8, utf-16 or cp1252") from None
    return codecs.lookup(value).name


def _delimiter(value: Any) -> str:
    value = "\t" if value in ("tab", "\\t") else value
    if not isinstance(value, str) or len(value) != 1 or value in '"\r\n':
        raise ValueError("one character, or 'tab'")
    return value


def refuse_unclear_comma(text: str, most: int) -> None:
    """Raise ValueError for a list in which a comma may stand between thousands, as it does in a count such as 1,500.

    That is so if the joined number is at most `most`.
    """
    for found in re.finditer(r"(?<![\d-])(?=([1-9]\d{0,2}),(\d{3})(?![\d-]))", text):
        if int(found[1] + found[2]) <= most:
            raise ValueError(
                f"clear about its comma: write {found[1]}{found[2]} for one number, or '{found[1]}, {found[2]}' for two"
            )


def parse_numbers(text: str) -> list[int]:
    """Read numbers that are written as `4`, `0,4` or `3-6`. Raises ValueError for anything else."""
    numbers: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(-?\d{1,6})(?:-(\d{1,6}))?\s*", part)
        if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise ValueError(part)
        numbers += span
        if len(numbers) > MAX_FACTORS:
            raise ValueError(part)
    return numbers


def _layers(value: Any) -> list[int]:
    text = ",".join(map(str, value)) if isinstance(value, Iterable) and not isinstance(value, str) else str(value)
    with suppress(ValueError):
        if min(layers := parse_numbers(text)) >= 0:
            return sorted(set(layers))
    raise ValueError("layer numbers such as 0,2,4 or 3-6")


def parse_tiers(value: Any, factors: int = 0) -> str | int | list[int]:
    """Return `auto`, a number of tiers, or their sizes from the most general. Raises ValueError for anything else."""
    if isinstance(value, str) and value.strip().lower() in ("auto", "none"):
        return "auto" if value.strip().lower() == "auto" else 1
    is_list = isinstance(value, Iterable) and not isinstance(value, str)
    if isinstance(value, str):
        refuse_unclear_comma(value, max(factors, 9999))
    with suppress(ValueError):
        parts = value if is_list else value.replace(",", " ").split() if isinstance(value, str) else [value]
        # The digits after a thousands separator, as in 64,2,048, would be read as a tier of their own.
        if not any(re.fullmatch(r"0\d+", str(part)) for part in parts):
            sizes = [*map(_whole(1, MAX_FACTORS), parts)]
            if len(sizes) == 1 and sizes[0] <= MOST_TIERS and not is_list:
                return sizes[0]
            if 0 < len(sizes) <= MOST_TIER_SIZES:
                return sizes
    raise ValueError(f"auto, none, a number of tiers up to {MOST_TIERS}, or their sizes, such as 64,256,1680")


def _roles(value: Any) -> list[str]:
    names = value.split(",") if isinstance(value, str) else value if isinstance(value, list | tuple | set) else []
    if not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise ValueError("names of roles, such as assistant or user,assistant")
    return sorted({name.strip().lower() for name in names})


def _setting(default: Any, parse: Parser, stages: str, group: str, metavar: str, help: str) -> Any:
    """Define a setting. `stages` are those that it shapes, and `group` is its heading in a command's help."""
    about = {"parse": parse, "stages": stages.split(), "group": group, "metavar": metavar, "help": help}
    return field(default=default, metadata=about)


@dataclass(frozen=True)
class Settings:
    """All settings of a run. A default of None is worked out from the model or the corpus, as the help says."""

    # fmt: off
    model: str = _setting(
        "google-bert/bert-base-uncased", _text, "collect", "Model", "NAME", "A Hub name or a folder.")
    revision: str | None = _setting(
        None, _text, "collect", "Model", "R", "A branch, tag or commit on the Hub.")
    dtype: str = _setting(
        "auto", _choice("auto", "float32", "bfloat16", "float16"), "collect", "Model", "T",
        "What the model computes in: float32, bfloat16 or float16. auto takes the checkpoint's own type, if the "
        "hardware multiplies that well and the states come out as in float32.")
    site: str = _setting(
        "residual", _choice(*SITES), "collect", "Model", "residual|mlp|attention",
        "Which states are read: those between the blocks, or what each block's MLP or attention adds to them.")
    sink_token: str = _setting(
        "auto", _choice("auto", "newline", "none"), "collect", "Model", "auto|newline|none",
        "A token to put before each text. auto adds a line break if the model gives its first word a huge state.")
    layers: list[int] | None = _setting(
        None, _layers, "collect", "Model", "0,2,4",
        "The layers to use; all by default. 0 is the input of the first block.")

    text_column: str | None = _setting(
        None, _column, "collect", "Corpus", "C",
        "The column or key with the text, such as body or post.body; by default the only one, or the one named text.")
    id_column: str | None = _setting(
        None, _column, "collect", "Corpus", "C", "A column or key whose value goes into each result's source.")
    split: str = _setting(
        "auto", _choice("auto", "paragraph", "line"), "collect", "Corpus", "auto|paragraph|line",
        "What a passage is in plain text. With auto it is a paragraph, or a line if the file is a list of sentences.")
    encoding: str = _setting(
        "utf-8", _encoding, "collect", "Corpus", "E", "The encoding of text files.")
    delimiter: str | None = _setting(
        None, _delimiter, "collect", "Corpus", "D",
        "What separates a table's cells; by default the header shows it.")
    format: str | None = _setting(
        None, _choice(*CORPUS_FORMATS), "collect", "Corpus", "F",
        f"{', '.join(CORPUS_FORMATS)}; by default a file's ending shows it.")
    no_header: bool = _setting(
        False, _switch, "collect", "Corpus", "", "The table has no header. Its columns are numbered from 0.")
    header_line: int | None = _setting(
        None, _whole(1, 1000), "collect", "Corpus", "N",
        "The line of the table's header, from 1; by default the first that names the text's column.")
    quoting: str = _setting(
        "auto", _choice("auto", "csv", "none"), "collect", "Corpus", "auto|csv|none",
        "Whether quote marks in a table enclose a cell (csv) or are part of its text (none).")
    sheet: str | None = _setting(
        None, _text, "collect", "Corpus", "NAME", "The sheet of a workbook that has several tables.")
    unit: str = _setting(
        "token", _choice("token", "sentence", "passage", "auto"), "collect", "Corpus", "token|sentence|passage|auto",
        "What gets a code. A sentence or a passage has a sentence model's own embedding, or else its tokens' mean "
        "state. auto takes passages if they are short, and otherwise sentences.")
    handles: str = _setting(
        "keep", _choice("keep", "skip"), "collect", "Corpus", "keep|skip",
        "skip leaves the @handles at the start of a sentence or passage out of it, and the links at its end.")
    window: int | None = _setting(
        None, _whole(2), "collect", "Corpus", "N",
        "The most tokens that the model sees at once, special ones included; 128 by default, and 1,024 for chats.")
    special_tokens: str = _setting(
        "text", _choice("text", "model"), "collect", "Corpus", "text|model",
        "Whether a special token in a text is read as characters, or as the model's own token. Chats imply model.")
    roles: list[str] | None = _setting(
        None, _roles, "collect", "Corpus", "user,assistant",
        "Keep the tokens of these roles of a chat alone. The model still sees all of it.")
    special_states: bool = _setting(
        False, _switch, "collect", "Corpus", "", "Keep the states of special tokens too.")
    max_tokens: int | None = _setting(
        None, _whole(1), "collect", "Corpus", "N", "Take a seeded sample of the corpus, such as 100k or 2M.")
    sample: str = _setting(
        "auto", _choice("auto", "windows", "passages"), "collect", "Corpus", "auto|windows|passages",
        "What --max-tokens draws. With auto, rows stay whole, and paragraphs of plain text are drawn by windows.")
    masked_share: float = _setting(
        0.03, _share, "collect", "Corpus", "S",
        "For a model that predicts masked words: how many states of its mask token are stored for training, as a share "
        "of the other states.")
    data_seed: int = _setting(
        0, _whole(0), "collect", "Corpus", "S", "Fixes the sample and the held-out split.")
    disk_budget: int = _setting(
        20 * 10**9, parse_size, "collect", "Corpus", "SIZE",
        "Room for stored states; the others are computed again when needed.")
    states: str = _setting(
        "auto", _choice("auto", "store", "stream"), "collect", "Corpus", "auto|store|stream",
        "Train on stored states, or on a stream from the model while only a sample is stored. auto streams if the "
        "states would pass the disk budget.")

    factors: int = _setting(
        2000, _whole(2, MAX_FACTORS), "train", "Training", "N",
        "The size of the dictionary. For sentences and passages it grows with the corpus.")
    sparsity: float | None = _setting(
        None, _positive, "train", "Training", "K",
        "Mean non-zeros in a code, for which training finds the penalty; 27 by default, and 48 for the lasso.")
    penalty: float | None = _setting(
        None, _positive, "train", "Training", "P", "A fixed penalty, in place of a sparsity.")
    normalize: str = _setting(
        "center", _choice("center", "standardize", "none"), "train", "Training", "M",
        "center (one scale a layer), standardize (one a dimension) or none.")
    weighting: float = _setting(
        0.0, lambda value: 0.0 if value in (0, "0", "0.0") else _positive(value), "train", "Training", "W",
        "Tokens are drawn in proportion to count ** -W.")
    steps: int | None = _setting(
        None, _whole(1), "train", "Training", "N", "Training steps; by default they grow with the corpus.")
    batch_size: int | None = _setting(
        None, _whole(1, 1 << 20), "train", "Training", "N", "States in a step; by default one or two a factor.")
    seed: int = _setting(
        0, _whole(0), "train", "Training", "S", "Fixes training alone.")
    encoder: str = _setting(
        "refit", lambda name: _choice(*ENCODERS)(name), "train", "Training", "E",
        "refit, which drops a lasso code's weak activations and refits the rest; lasso, which keeps them all; or "
        "per-tier, a lasso code in each tier, which is the default for sentences and passages.")
    tiers: Any = _setting(
        "auto", parse_tiers, "train", "Training", "auto|none|N|64,256",
        "General factors are learned first, then ever more specific ones. Give the number of tiers, or their sizes; "
        "the factors that are left make a last tier. The encoder lasso has no tiers unless you give some.")
    layer_rules: str = _setting(
        "auto", _choice("auto", "none"), "train", "Training", "auto|none",
        "With the encoder refit, a layer that holds mostly the word gets a higher penalty, and a factor is silent at "
        "the layers where it would mean something else.")
    center_writing_weights: bool = _setting(
        False, _switch, "train", "Training", "",
        "The atoms are for states less their own mean, as TransformerLens makes them. Their config may say so too.")
    dictionary: str | None = _setting(
        None, _text, "train", "Training", "RUN", "Apply this run's dictionary instead of training one.")
    allow_other_model: bool = _setting(
        False, _switch, "", "Training", "", "Accept a --dictionary that was trained on another model.")

    solver: str = _setting(
        "auto", _choice(*SOLVERS), "train encode", "Encoding", "S", "auto, active-set, fista or spams.")
    tol: float = _setting(
        DEFAULT_TOL, _positive, "encode", "Encoding", "T", "The largest violation that a stored code may have.")
    codes: str = _setting(
        "all", _choice("all", "top"), "encode", "Encoding", "all|top",
        "Keep every code, or only those of the top contexts' windows.")
    contexts: int = _setting(
        50, _whole(1, 1000), "encode", "Encoding", "N", "Top contexts to keep for each factor and layer.")
    importance_k: int | None = _setting(
        None, _whole(1, 100_000), "encode", "Encoding", "K",
        "Importance is the mean of the K largest activations; by default one token in 2,000.")

    device: str = _setting(
        "auto", _text, "", "This process", "D", "cpu, cuda or cuda:N; auto takes a GPU if there is one.")
    device_map: str | None = _setting(
        None, _choice("auto"), "", "This process", "auto",
        "Spread a large model over the GPUs, main memory and the disk.")
    trust_remote_code: bool = _setting(
        False, _switch, "", "This process", "", "Run the code that comes with the model.")
    # fmt: on


ABOUT: dict[str, Mapping[str, Any]] = {own.name: own.metadata for own in fields(Settings)}


def names_of(*stages: str) -> list[str]:
    return [name for name, about in ABOUT.items() if set(stages) & set(about["stages"])]


def current_defaults() -> dict[str, Any]:
    """Return today's default of every stored setting. A new run records these, and keeps to them."""
    defaults = {name: getattr(Settings(), name) for name in names_of(*STAGES)}
    return defaults | {"sparsity": DEFAULT_SPARSITY}


def parse_settings(given: Mapping[str, Any], origin: str = "", factors: int = 0) -> dict[str, Any]:
    """Check settings and return them in their canonical form, without those that are None.

    `factors` is the size of the dictionary, unless the settings have one.
    """
    parsed: dict[str, Any] = {}
    for key, value in sorted(given.items(), key=lambda item: item[0].lower() == "tiers"):
        name = key.lower().replace("-", "_")
        if name not in ABOUT:
            near = difflib.get_close_matches(name, ABOUT, 1)
            hint = f"Did you mean {near[0]!r}?" if near else f"The settings are: {', '.join(ABOUT)}."
            raise FactorizeError(f"There is no setting {key!r}{origin}. {hint}")
        if value is not None:
            try:
                parsed[name] = (
                    parse_tiers(value, parsed.get("factors", factors))
                    if name == "tiers"
                    else ABOUT[name]["parse"](value)
                )
            except ValueError as error:
                named = name + origin if origin else setting(name).strip("`")
                raise FactorizeError(f"{named} must be {error}; got {reprlib.repr(value)}.") from None
    if parsed.get("no_header") and "header_line" in parsed:
        raise FactorizeError(f"Give {setting('no_header')} or {setting('header_line')}{origin}, not both.")
    if "sparsity" in parsed and "penalty" in parsed:
        either = f"{setting('sparsity')} or {setting('penalty')}"
        raise FactorizeError(f"Give {either}{origin}, not both: each determines the other.")
    return parsed


def overlay(base: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` updated with `given`, without the settings that `given` makes meaningless."""
    replaced = set()
    if "sparsity" in given or "penalty" in given:
        replaced |= {"sparsity", "penalty"}
    if given.get("encoder") == "lasso" and base.get("tiers") == "auto":
        replaced.add("tiers")
    if "dictionary" in given:
        replaced |= learning_names()
    if given.get("model", base.get("model")) != base.get("model"):
        replaced.add("revision")
    return {**{name: value for name, value in base.items() if name not in replaced}, **given}


def learning_names() -> set[str]:
    """Return the settings that have no meaning beside a given dictionary."""
    return set(names_of("train")) - {"dictionary", "solver"}


def read_toml(path: PathLike) -> dict[str, Any]:
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig") as file:
            if len(text := file.read(MOST_SETTINGS_CHARACTERS + 1)) > MOST_SETTINGS_CHARACTERS:
                raise ValueError(f"it has over {MOST_SETTINGS_CHARACTERS:,} characters")
        table = tomllib.loads(text)
    except (OSError, ValueError, RecursionError) as error:
        raise FactorizeError(f"Cannot read the settings in {path}: {error}") from None
    settings = parse_settings(table, f" in {path}")
    if settings.get("trust_remote_code"):  # a settings file may be someone else's
        own = setting("trust_remote_code", True)
        raise FactorizeError(f"{path} sets trust_remote_code, which counts only if you give it yourself: {own}.")
    return settings


def gather_settings(preset: str | None, config: PathLike | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that the user asked for. A file overrides the preset, and flags or keywords override both."""
    asked: dict[str, Any] = {}
    if preset is not None:
        if preset not in PRESETS:
            raise FactorizeError(f"There is no preset {preset!r}. Choose one of: {', '.join(PRESETS)}.")
        from importlib.resources import files

        asked = read_toml(str(files("factorize.presets") / f"{preset}.toml"))
    if config is not None:
        asked = overlay(asked, read_toml(config))
    return overlay(asked, parse_settings(given, factors=asked.get("factors", 0)))
