"""The studies as tables, figures and pages."""

from operator import attrgetter

from factorize.questions.study.views.page import answer_page, title
from factorize.questions.study.views.terminal import print_study

__all__ = ["answer_page", "print_study", "title", "verdict"]
verdict = attrgetter("finding")
