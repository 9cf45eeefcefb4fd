"""What a language model is asked: to describe a factor, and to use a description in detection and fuzzing.

The two tests are those of Paulo, Mallen, Juang and Belrose (2024, arXiv 2410.13928). In detection, the model says
which excerpts fire the factor. In fuzzing, it says in which excerpts the marked tokens are the ones that fire.
"""

import json
import re
from typing import Any

import numpy as np

from factorize.questions.describe.excerpts import Excerpt
from factorize.questions.describe.llm_server import BadReply, LlmServer

EXCERPTS_AT_ONCE = 10
_LONGEST_DESCRIPTION = 300

_DESCRIBE = (
    "A feature inside a language model fires on certain tokens. In the examples, those tokens stand between << and >>, "
    "and the strongest examples come first. Say in one short phrase what the marked tokens, or their contexts, have in "
    'common. Do not mention the marks. Answer with a JSON object alone, whose one key is "description".'
)
_ANSWER = 'Answer with JSON alone, with one 1 or 0 for each example, in order: {"answers": [...]}'
TESTS = {
    "detection": "You get the description of a feature of text, and numbered examples. Give 1 for an example that has "
    f"the feature anywhere, and 0 for one that does not. {_ANSWER}",
    "fuzzing": "You get the description of a feature of text, and numbered examples in which some tokens stand between "
    f"<< and >>. Give 1 for an example whose marked tokens fit the description, and 0 for any other. {_ANSWER}",
}
_LISTS = re.compile(r"\[([\s\w,\"]*)]")
_VERDICTS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def _schema(name: str, value: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": {name: value}, "required": [name], "additionalProperties": False}


def _numbered(texts: list[str]) -> str:
    return "\n".join(f"Example {number}: {text}" for number, text in enumerate(texts, 1))


def write_description(server: LlmServer, excerpts: list[Excerpt]) -> str:
    """Ask for a description. A model that is not held to the schema may answer with a bare phrase, which is fine."""
    schema = _schema("description", {"type": "string", "maxLength": _LONGEST_DESCRIPTION})
    text = server.ask(_DESCRIBE, _numbered([excerpt.marked for excerpt in excerpts]), schema)
    if text.startswith(("{", "```")) or '"description"' in text:
        try:
            text = json.loads(text[text.index("{") : text.rindex("}") + 1])["description"].strip()
        except (ValueError, LookupError, AttributeError, RecursionError):
            raise BadReply("the description was malformed") from None
    text = " ".join(text.encode(errors="replace").decode().split())
    if not 0 < len(text) <= _LONGEST_DESCRIPTION:
        raise BadReply(f"the description was empty, or over {_LONGEST_DESCRIPTION} characters long")
    return text


def _verdicts(server: LlmServer, test: str, description: str, texts: list[str]) -> list[bool]:
    size = {"minItems": len(texts), "maxItems": len(texts)}
    schema = _schema("answers", {"type": "array", "items": {"type": "integer", "enum": [0, 1]}, **size})
    reply = server.ask(TESTS[test], f"Description: {description}\n\n{_numbered(texts)}", schema)
    words = re.findall(r"\w+", [reply, *_LISTS.findall(reply)][-1].lower())
    if len(words) != len(texts) or not set(words) <= set(_VERDICTS):
        raise BadReply("the answers to a test were not one 1 or 0 for each example")
    return [_VERDICTS[word] for word in words]


def accuracy(server: LlmServer, test: str, description: str, excerpts: list[Excerpt]) -> float:
    """Return the share of right answers. Half of the excerpts fire, so guessing gets 0.5."""
    texts, verdicts = [excerpt.marked if test == "fuzzing" else excerpt.plain for excerpt in excerpts], []
    for first in range(0, len(texts), EXCERPTS_AT_ONCE):
        verdicts += _verdicts(server, test, description, texts[first : first + EXCERPTS_AT_ONCE])
    return float(np.mean(np.equal(verdicts, [excerpt.fires for excerpt in excerpts])))
