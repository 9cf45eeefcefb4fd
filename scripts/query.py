"""Find the factors on a word, and their top contexts: python scripts/query.py RUN SENTENCE WORD"""

import sys

import factorize


def main(path: str, sentence: str, word: str) -> None:
    run = factorize.open_run(path)
    for match in run.search(sentence, word, n=1):
        for shared in match.factors[:3]:
            factor = run.factor(shared.factor)
            print(f"factor {factor.factor} peaks at layer {factor.peak_layer} on {factor.top_words}")
            for context in run.top_contexts(factor.factor, layer=match.layer, n=3):
                around = context.text[max(0, context.start - 40) : context.end + 40]
                print(f"  {context.activation:5.1f}  {around!r}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 4 else sys.exit(__doc__)
