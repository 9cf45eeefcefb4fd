"""Train a dictionary: python scripts/train.py CORPUS RUN [MODEL]"""

import sys

import factorize


def main(corpus: str, out: str, model: str = "sentence-transformers/all-MiniLM-L6-v2") -> None:
    run = factorize.create_run(corpus, out, model=model, max_tokens=50_000, factors=256, sparsity=12)
    info = run.info()
    print(f"{info.factors} factors from {info.tokens:,} tokens, at penalty {run.penalty:.3f}")
    print(f"variance unexplained on held-out text: {info.held_out['fvu']:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (3, 4) else sys.exit(__doc__)
