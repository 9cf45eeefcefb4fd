"""Offsets for tokenizers that are written in Python and take a character at a time, as those of protein models do."""

from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, models, pre_tokenizers, processors

from factorize.errors import FactorizeError


def _by_characters(given: Any) -> Tokenizer:
    vocabulary = given.get_vocab()
    letters = "".join(rf"\x{{{ord(piece):x}}}" for piece in vocabulary if len(piece) == 1)
    backend = Tokenizer(models.WordLevel(vocabulary, unk_token=given.unk_token))
    # A run of characters that are not in the vocabulary becomes one unknown token.
    each_letter = pre_tokenizers.Split(Regex(f"[{letters}]"), "isolated")
    backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), each_letter])
    backend.add_special_tokens([AddedToken(token, special=True) for token in given.all_special_tokens])
    framed = given.convert_ids_to_tokens(given.build_inputs_with_special_tokens([given.unk_token_id]))
    template = ["$A" if token == given.unk_token else token for token in framed]
    named = [(token, vocabulary[token]) for token in dict.fromkeys(template) if token != "$A"]
    backend.post_processor = processors.TemplateProcessing(single=template, special_tokens=named)
    return backend


def backend_of(given: Any) -> Tokenizer:
    """Return a private tokenizer with offsets that gives the ids of `given`, or refuse."""
    if hasattr(given, "backend_tokenizer"):
        return Tokenizer.from_str(given.backend_tokenizer.to_str())
    try:
        backend, pieces = _by_characters(given), given.get_vocab()
        letters = "".join(sorted(piece for piece in pieces if len(piece) == 1))
        longer = [piece for piece in pieces if len(piece) > 1 and not piece.startswith("<")][:200]
        samples = [letters, " ".join(letters[::-1]), f"{letters[:3]}\n{letters[3:]}", "The naïve 東京 road.", *longer]
        if all(backend.encode(text).ids == given(text)["input_ids"] for text in samples):
            return backend
    except Exception:  # the tokenizer is of another kind, and tokenizers raises the bare class
        pass
    raise FactorizeError(
        f"The tokenizer {type(given).__name__} gives no character offsets, so its tokens cannot be traced "
        "to the text. Use a model that has a tokenizer.json."
    )
