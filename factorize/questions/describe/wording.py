"""A rule in plain English, such as "a number after a month"."""

from factorize.factors.descriptions import Rule
from factorize.questions.describe.traits import EDGE, NAMES

_SHOWN = 5  # the most traits that are named for a condition; the rule itself keeps all
_LONGEST_WORD = 30
_PARTS = {  # each kind of piece has a name for use alone, and one for use after a list of words
    "whole": ("a word of one piece", "in one piece"),
    "first": ("the first piece of a split word", "its first piece"),
    "later": ("a later piece of a split word", "a later piece of it"),
    "middle": ("a middle piece of a split word", "a middle piece of it"),
    "last": ("the last piece of a split word", "its last piece"),
}
_LINKS = {"before": "after", "after": "before", "nearby": "near"}  # seen from the token


def _either(names: list[str]) -> str:
    shown = names if len(names) <= _SHOWN + 1 else [*names[:_SHOWN], f"{len(names) - _SHOWN} others"]
    return " or ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def trait_name(trait: str, slot: str) -> str:
    kind, _, value = trait.partition(":")
    if trait == EDGE:
        return "the start of the text" if slot == "before" else "the end of the text"
    if kind == "part":
        return _PARTS[value][0]
    if trait in NAMES:
        return NAMES[trait]
    if value.isspace():
        return "a line break" if "\n" in value else "a space"
    word = value[:_LONGEST_WORD] + "…" * (len(value) > _LONGEST_WORD)
    return f"“{'-' * (kind == 'later')}{word}{'-' * (kind == 'start')}”"


def _positions(traits: list[str]) -> str:
    ranges: list[list[int]] = []
    numbered = (trait[3:].split("-") for trait in traits if trait.startswith("at:") and trait != "at:last")
    for first, last in sorted((int(first), int(last)) for first, last in numbered):
        if ranges and first <= ranges[-1][1] + 1:
            ranges[-1][1] = max(ranges[-1][1], last)
        else:
            ranges.append([first, last])
    spelled = [str(first) if first == last else f"{first} to {last}" for first, last in ranges]
    places = [f"at position {_either(spelled)}"] if ranges else []
    places += ["at the last position"] * ("at:last" in traits)
    return " or ".join(places + [f"in the role {trait[5:]}" for trait in traits if trait.startswith("role:")])


def _names(traits: list[str], slot: str) -> list[str]:
    """Return the names of some traits. All endings share one name, which stands where the first of them would."""
    endings = [f"-{trait.partition(':')[2]}" for trait in traits if trait.startswith("ending:")]
    ending = f"a word ending in {'/'.join(endings)}"
    return list(dict.fromkeys(ending if t.startswith("ending:") else trait_name(t, slot) for t in traits))


def _subject(rule: Rule, lists: dict[str, str]) -> str:
    if "word" in rule and "piece" in rule and all(trait.startswith("part:") for trait in rule["piece"]):
        return f"{lists['word']} ({_either([_PARTS[trait[5:]][1] for trait in rule['piece']])})"
    return ", in ".join(lists[slot] for slot in ("piece", "word") if slot in lists)


def rule_text(rule: Rule) -> str:
    lists = {slot: _either(_names(traits, slot)) for slot, traits in rule.items() if slot != "position"}
    subject = _subject(rule, lists)
    places = [f"{link} {lists[slot]}" for slot, link in _LINKS.items() if slot in lists]
    places += [_positions(rule["position"])] if "position" in rule else []
    comma = "," * any(len(traits) > 1 for traits in list(rule.values())[:-1])
    if not subject:
        return "any token " + f"{comma} and ".join(places)
    return f"{comma} ".join([subject, *places])
