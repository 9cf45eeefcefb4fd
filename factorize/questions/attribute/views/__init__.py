"""The answers of `attribute` in the terminal, on a page and in files. One text and a table each have their own."""

from typing import Any

from rich.console import Console

from factorize.questions.asking import Writers
from factorize.questions.attribute.question import AttributeRequest
from factorize.questions.attribute.result import Attribution, Circuit
from factorize.questions.attribute.views import circuit, one_text
from factorize.render.elements import Element, page_writer
from factorize.render.figures import figure_writers
from factorize.session import Session


def verdict(found: Attribution | Circuit) -> str:
    return circuit.verdict(found) if isinstance(found, Circuit) else one_text.verdict(found)


def title(found: Attribution | Circuit) -> str:
    return circuit.title(found) if isinstance(found, Circuit) else one_text.title(found)


def answer_page(found: Attribution | Circuit, links: bool) -> Element:
    return circuit.circuit_page(found, links) if isinstance(found, Circuit) else one_text.attribution_page(found, links)


def print_attribute(screen: Console, _: Any, request: AttributeRequest, found: Attribution | Circuit) -> None:
    if isinstance(found, Circuit):
        screen.print(circuit.circuit_view(found, request.n))
    else:
        screen.print(one_text.attribution_view(found, request.n, screen.width))


def writers(session: Session, request: AttributeRequest) -> Writers:
    drawings = figure_writers(circuit.circuit_figure) if request.examples else {".svg": one_text.write_graph}
    return {".html": page_writer(title, answer_page), **(drawings if session.folder.unit == "token" else {})}
