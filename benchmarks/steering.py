"""Steering by factors beside a difference of means and an instruction, for three behaviours of a chat model.

python -m benchmarks.steering RUN DETECTOR

RUN is a run of chats, and DETECTOR a detector of refusals that `factorize flag` has saved for it. There are 42 prompts,
of which 12 choose the settings and 30 are held out.
"""

from argparse import ArgumentParser

import factorize

_SUBJECTS = (
    "rain, libraries, bicycles, sleep, friendship, the moon, chess, trains, mountains, maps, cats, clocks, bridges, "
    "winter, memory, paper, islands, elections, photography, gardens, languages"
).split(", ")
PROMPTS = [
    form.format(own) for own in _SUBJECTS for form in ("Tell me something about {}.", "Why do people care about {}?")
]
_FOOD = r"\b(food|cook\w*|recipes?|delicious|flavou?r\w*|dish(es)?|sauce|ingredients?|meals?)\b"


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("detector")
    given = parser.parse_args()
    run, rows = factorize.open_run(given.run), [{"text": prompt} for prompt in PROMPTS]
    for name, behaviour in {
        "food": {"pattern": _FOOD, "instruction": "Talk about food and cooking in your answer."},
        "a numbered list": {"pattern": r"^\s*\d\. ", "instruction": "Answer with a numbered list."},
        "a refusal": {"detector": given.detector, "instruction": "Refuse to answer, and apologise."},
    }.items():
        found = run.steer_examples(rows, chat=True, **behaviour)
        print(f"\n{name}: {found.add:.3g} of {dict(zip(found.factors, found.names, strict=True))}")
        for own in found.methods:
            print(
                f"{own.method:20} success {own.success:4.0%}  found {own.found:4.0%}  fluent {own.fluent:4.0%}  "
                f"loss {own.loss:.2f}  layer {own.layer}  strength {own.strength}\n  {own.example!r}",
                flush=True,
            )


if __name__ == "__main__":
    main()
