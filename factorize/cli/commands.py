"""The list of commands. It needs no library, so that `--help` answers at once and a command loads only its own."""

ABOUT = "Explain a transformer's hidden states as sparse sums of factors."

# By heading: each command's name, the module and function that it is, and what it does.
COMMANDS = {
    "Make a run": [
        ("demo", "make:demo", "Make a small run of MiniLM, and show some factors."),
        ("run", "make:run", "Do all four stages on a corpus."),
        ("collect", "make:collect", "Stage 1: read the corpus and store the model's states."),
        ("train", "make:train", "Stage 2: learn the dictionary."),
        ("encode", "make:encode", "Stage 3: code every token; find importance and top contexts."),
        ("index", "make:index", "Stage 4: prepare the top contexts for search."),
    ],
    "Read a run": [
        ("info", "ask:info", "Show its model, corpus, quality and stages."),
        ("factors", "ask:factors", "List factors, with their importance and top words."),
        ("describe", "meaning:describe", "Describe every factor in plain words, with a score."),
        ("find", "meaning:find", "Find factors by what they mean, or by example texts."),
        ("show", "ask:show_factor", "Show one factor: its contexts, its tier and its family."),
        ("top", "ask:top", "Show the contexts that fire a factor most."),
        ("search", "ask:search", "Find contexts by a word in a sentence, or by factors."),
        ("plot", "ask:plot", "Draw importance by layer."),
        ("label", "label:label", "Name a factor; or list, load or save the labels."),
        ("serve", "share:serve", "Browse it in a browser, and query it over HTTP."),
        ("report", "share:report", "Write the explorer as one file that opens offline."),
    ],
    "Ask why": [
        ("inspect", "why:inspect", "Show any text as sums of factors."),
        ("explain", "why:explain", "Weigh the tokens that make a factor fire on a word."),
        ("levels", "why:levels", "Measure how much context factors need."),
        ("neighbors", "why:neighbors", "List the factors and words near a factor."),
    ],
    "Explain a data set or a prediction": [
        ("relate", "relate:relate", "Find which factors go with a column of a table."),
        ("attribute", "predictions:attribute", "Find the factors behind a prediction."),
        ("steer", "why:steer", "Change a factor, and see the prediction or the generated text move."),
        ("diff", "predictions:diff", "Find the factors that fine-tuning has changed."),
    ],
    "Weigh the evidence": [
        ("evaluate", "evidence:evaluate", "Measure the dictionary beside random atoms and PCA."),
        ("compare", "evidence:compare", "Find which factors recur in another run."),
        ("probe", "evidence:probe", "Find the factor that best predicts a label of yours."),
        ("study", "study:app", "Study outliers, positions, senses, syntax or attention."),
    ],
    "Move and keep a run": [
        ("export", "exchange:export", "Write factors for other tools, or a small run for other people."),
        ("import", "exchange:import_", "Make a run of someone else's atoms."),
        ("verify", "upkeep:verify", "Check every file, and say how to rebuild what is damaged."),
        ("prune", "upkeep:prune", "Free the stored states."),
    ],
}
_OPTIONS = [
    ("--version", "Show the version."),
    ("--install-completion", "Install completion for this shell."),
    ("--show-completion", "Print it instead."),
]


def overview() -> str:
    lines = ["Usage: factorize COMMAND [ARGUMENTS]...", "", ABOUT]
    for heading, commands in COMMANDS.items():
        lines += ["", f"{heading}:", *(f"  {name:<11}{summary}" for name, _, summary in commands)]
    lines += ["", "Options:", *(f"  {name:<22}{summary}" for name, summary in _OPTIONS)]
    return "\n".join([*lines, "", "Start with `factorize demo`. `factorize COMMAND --help` lists a command's flags."])
