"""The list of questions. It imports nothing, so the help is quick and a command loads only its own question."""

READ, WHY, EXPLAIN, EVIDENCE = "Read a run", "Ask why", "Explain a data set or a prediction", "Weigh the evidence"

# Each question has its heading and its line in `factorize --help`. The record of the question `name` is `NAME` in the
# file `name/question.py`, but for the quick look-ups of `BROWSING`, which share the folder `browse`.
BROWSING = ("info", "factors", "show", "top")
QUESTIONS = {
    "info": (READ, "Show its model, corpus, quality and stages."),
    "factors": (READ, "List factors, with their importance and top words."),
    "describe": (READ, "Describe every factor in plain words, with a score."),
    "find": (READ, "Find factors by what they mean, or by example texts."),
    "show": (READ, "Show one factor: its contexts, its tier and its family."),
    "top": (READ, "Show the contexts that fire a factor most."),
    "search": (READ, "Find contexts by a word in a sentence, or by factors."),
    "inspect": (WHY, "Show any text as sums of factors."),
    "explain": (WHY, "Weigh the tokens that make a factor fire on a word."),
    "levels": (WHY, "Measure how much context factors need."),
    "neighbors": (WHY, "List the factors and words near a factor."),
    "topics": (EXPLAIN, "Show what the corpus is about, from broad topics to narrow ones."),
    "relate": (EXPLAIN, "Find which factors go with a column of a table."),
    "flag": (EXPLAIN, "Score and flag rows by factors, by a query, or by labels."),
    "attribute": (EXPLAIN, "Find the factors and heads behind an output."),
    "steer": (EXPLAIN, "Change or erase factors, and see what the model then does."),
    "diff": (EXPLAIN, "Find the factors that fine-tuning has changed."),
    "evaluate": (EVIDENCE, "Measure the dictionary beside random atoms and PCA."),
    "compare": (EVIDENCE, "Find which factors recur in another run."),
    "probe": (EVIDENCE, "Find the factor that best predicts a label of yours."),
    "study": (EVIDENCE, "Study outliers, positions, senses, syntax or attention."),
}
