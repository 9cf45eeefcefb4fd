"""A factor's neighbours in the terminal."""

from typing import Any

from rich.console import Console, Group, RenderableType
from rich.text import Text

from factorize.questions.neighbors.question import Neighbors
from factorize.render.tables import factor_table, piece_text, print_heading
from factorize.session import Session


def print_neighbors(screen: Console, session: Session, _: Any, found: Neighbors) -> None:
    cosines = {"cosine": [f"{near.cosine:.2f}" for near in found.direction]}
    together = {
        "corr.": [f"{other.correlation:.2f}" for other in found.together],
        "share": [f"{other.share:.0%}" for other in found.together],
    }
    sections: dict[str, RenderableType | None] = {
        "Near in direction": factor_table(screen, found.direction, cosines) if found.direction else None
    }
    if found.tokens:  # a run may lack its codes
        title = f"Firing with it at layer {found.layer}, over {found.tokens:,} {session.folder.unit}s"
        sections[title] = factor_table(screen, found.together, together) if found.together else None
    if found.vocabulary is not None:
        words = (Text.assemble(piece_text(word.piece), (f" {word.logit:+.1f}", "dim")) for word in found.vocabulary)
        sections["Words that it promotes, with the rise in their logits"] = Text("  ").join(words)
    print_heading(screen, session, found.factor)
    for title, body in sections.items():
        screen.print(Group("", Text(title, "bold"), body or "none"))
