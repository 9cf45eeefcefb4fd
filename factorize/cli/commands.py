"""The list of commands. It needs no library, so that `--help` answers quickly and a command loads only its own."""

from factorize.questions.catalog import EVIDENCE, EXPLAIN, QUESTIONS, READ, WHY

ABOUT = "Explain a transformer's hidden states as sparse sums of factors."

# The commands that are no questions, by heading. Each has its name, its module and function, and what it does.
_OTHERS: dict[str, list[tuple[str, str, str]]] = {
    "Make a run": [
        ("demo", "make:demo", "Make a small run of MiniLM, and show some factors."),
        ("run", "make:run", "Do all four stages on a corpus."),
        ("collect", "make:collect", "Stage 1: read the corpus and store the model's states."),
        ("train", "make:train", "Stage 2: learn the dictionary."),
        ("encode", "make:encode", "Stage 3: code every token; find importance and top contexts."),
        ("index", "make:index", "Stage 4: prepare the top contexts for search."),
    ],
    READ: [
        ("plot", "share:plot", "Draw importance by layer."),
        ("label", "label:label", "Name a factor; or list, load or save the labels."),
        ("answers", "answers:answers", "List, show or delete the answers that it keeps."),
        ("serve", "share:serve", "Browse it in a browser, and query it over HTTP."),
        ("report", "share:report", "Write the explorer as one file that opens offline."),
    ],
    WHY: [],
    EXPLAIN: [],
    EVIDENCE: [],
    "Move and keep a run": [
        ("export", "exchange:export", "Write factors for other tools, or a small run for other people."),
        ("import", "exchange:import_", "Make a run of someone else's atoms."),
        ("verify", "upkeep:verify", "Check every file, and say how to rebuild what is damaged."),
        ("prune", "upkeep:prune", "Free the stored states."),
        ("cache", "upkeep:cache", "Show or clear your cache folder."),
    ],
}
_OPTIONS = [
    ("--version", "Show the version."),
    ("--install-completion", "Install completion for this shell."),
    ("--show-completion", "Print it instead."),
]


def commands() -> dict[str, list[tuple[str, str, str]]]:
    """Return all commands by heading. A question has no module and function, since its command is made for it."""
    questions = [(heading, (name, "", summary)) for name, (heading, summary) in QUESTIONS.items()]
    return {own: [entry for heading, entry in questions if heading == own] + _OTHERS[own] for own in _OTHERS}


def overview() -> str:
    lines = ["Usage: factorize COMMAND [ARGUMENTS]...", "", ABOUT]
    for heading, listed in commands().items():
        lines += ["", f"{heading}:", *(f"  {name:<11}{summary}" for name, _, summary in listed)]
    lines += ["", "Options:", *(f"  {name:<22}{summary}" for name, summary in _OPTIONS)]
    return "\n".join([*lines, "", "Start with `factorize demo`. `factorize COMMAND --help` lists a command's flags."])
