"""The answer of `relate` in the terminal, on a page, in a notebook and in files."""

from html import escape
from typing import Any

from rich.console import Console

from factorize.questions.asking import Writers
from factorize.questions.relate.question import RelateRequest
from factorize.questions.relate.result import Finding, Relation, bracketed
from factorize.questions.relate.views import wording
from factorize.questions.relate.views.files import WRITERS
from factorize.questions.relate.views.page import relation_page
from factorize.questions.relate.views.terminal import relation_view
from factorize.render import notebook
from factorize.render.console import command, note, suggest
from factorize.render.notebook import dim, own
from factorize.session import Session

title, verdict, answer_page = wording.title, wording.verdict, relation_page


def print_relate(screen: Console, session: Session, request: RelateRequest, found: Relation) -> None:
    screen.print(relation_view(screen, found))
    if request.keep and found.findings:
        suggest(command("serve", session.folder.name), command("show", session.folder.name, found.findings[0].factor))


def remarks(_: Session, __: Any, found: Relation) -> None:
    for remark in wording.remarks(found):
        note(remark, "note: ", "bold yellow")


def writers(*_: Any) -> Writers:
    return WRITERS


def relation_html(found: Relation) -> str:
    def row(finding: Finding) -> list[str]:
        effect = f"{wording.effect_text(found, finding.effect)} {dim(f'({wording.interval_text(found, finding)})')}"
        named = [f"<b>{finding.factor}</b>", own(wording.name(finding)), own(finding.outcome or "")]
        example = own(bracketed(finding.examples[0])) if finding.examples else ""
        return [*named, effect, escape(wording.p_text(finding.p)), example]

    scores = "; ".join(f"{name} {score:.3f}" for name, score in wording.baselines(found))
    said = [wording.method(found), f"{wording.METRIC_NAMES[found.metric]}: {scores}.", *wording.remarks(found)]
    lines = "".join(f"<p>{own(line)}</p>" for line in [*said, verdict(found)])
    listed = notebook.table(["factor", "fires on", "class", "effect", "p", "example"], map(row, found.findings))
    return f"<p><b>{own(title(found))}</b></p>{lines}{(listed + dim(wording.CAUTION)) * bool(found.findings)}"
