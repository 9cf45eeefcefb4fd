"""The routes that are made from the questions' records, and those of the kept answers."""

import inspect
from functools import partial
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import AfterValidator, Field, create_model

from factorize.questions import fields
from factorize.questions.answers import KeptAnswer, delete_answer, find_answer, kept_answers, list_answers
from factorize.questions.asking import ask
from factorize.questions.question import Question, all_questions
from factorize.web.service import NO_MODEL, Served
from factorize.web.shapes import Body, Limit, Offset, Page, page_of, problems

_NO_ANSWER = problems(http_404="The run keeps no such answer.")
_ROWS = list[dict[str, str | bool | int | float | None]], Field(description="The table, as an object for each row.")


def _short_enough(texts: list[str]) -> list[str]:
    if sum(map(len, texts)) > fields.SERVED_CHARACTERS:
        raise ValueError(f"the texts may have {fields.SERVED_CHARACTERS:,} characters in all")
    return texts


def _body_field(field: fields.Field, default: Any) -> tuple[Any, Any]:
    kind: Any = Annotated[field.type, Field(**field.served)]
    if field.type == list[str]:
        kind = Annotated[kind, AfterValidator(_short_enough)]
    kind = int | kind if field.type == list[int] else kind
    about = Field(... if default is fields.REQUIRED else default, description=field.help)
    return kind | None if default is None else kind, about


def body_model(question: Question) -> Any:
    """Return the type of a question's HTTP body. It has every field but those that name files or models."""
    assert question.route
    body: dict[str, Any] = {"rows": _ROWS} if question.route.rows else {}
    for name, field in fields.fields_of(question.request).items():
        if field.settings:
            body |= dict.fromkeys(field.served, (Annotated[str, Field(max_length=1000)] | None, None))
        elif field.is_served and field.type:
            body[name] = _body_field(field, fields.defaults_of(question.request)[name])
    return create_model(question.name.capitalize(), __base__=Body, **body)


def arguments_in(question: Question, body: Any) -> dict[str, Any]:
    assert question.route
    arguments = vars(body) | question.route.fixed
    if question.route.rows:
        arguments[question.route.rows] = iter(arguments.pop("rows"))  # as a list of none, it would be taken for paths
    for name, field in fields.fields_of(question.request).items():
        if field.settings:
            arguments[name] = {setting: arguments.pop(setting) for setting in field.served}
    return arguments


def _add_question(router: APIRouter, served: Served, question: Question) -> None:
    route, body_type = question.route, body_model(question)
    assert route
    gives = route.gives or get_type_hints(question.answer)["return"]

    async def answer(request: Request, body: Any, *paging: int) -> Response:
        def work() -> Any:
            report = served.model.report if route.needs_model(body) else None
            found = ask(question, served.session, arguments_in(question, body), report)
            return page_of(found, *paging) if paging else found

        return await (
            served.on_model(request, work) if route.needs_model(body) else run_in_threadpool(served.now, work)
        )

    async def one(request: Request, body: body_type) -> Response:  # type: ignore[valid-type]
        return await answer(request, body)

    async def many(request: Request, body: body_type, offset: Offset = 0, limit: Limit = route.page_size) -> Response:  # type: ignore[valid-type]
        return await answer(request, body, offset, limit)

    endpoint, model = (many, Page[get_args(gives)[0]]) if get_origin(gives) is list else (one, gives)  # type: ignore[misc]
    about = {"name": question.name, "description": inspect.getdoc(question.request), "responses": NO_MODEL}
    router.post(f"/{question.name}", response_model=model, **about)(endpoint)  # type: ignore[arg-type]


def _add_kept_route(router: APIRouter, served: Served, question: Question) -> None:
    def whole_answers() -> list[Any]:
        return [kept.answer() for kept in kept_answers(served.session) if kept.results.kind is question.kept]

    def endpoint(offset: Offset = 0, limit: Limit = 100) -> Response:
        return served.now(lambda: page_of(whole_answers(), offset, limit))

    assert question.kept
    about = {"name": question.kept_route, "description": f"The answers of `{question.name}` that the run keeps."}
    router.get(f"/{question.kept_route}", response_model=Page[question.kept.entry], **about)(endpoint)  # type: ignore


def question_routes(served: Served) -> APIRouter:
    router, session = APIRouter(), served.session
    for question in all_questions():
        if question.route:
            _add_question(router, served, question)
        if question.kept_route:
            _add_kept_route(router, served, question)

    @router.get("/answers", response_model=Page[KeptAnswer])
    def answers(offset: Offset = 0, limit: Limit = 100) -> Response:
        """The answers that the run keeps, each with its request and its time. The oldest comes first."""
        return served.now(lambda: page_of(list_answers(session), offset, limit))

    @router.get("/answers/{id}", response_model=dict[str, Any], responses=_NO_ANSWER)
    def kept_answer(id: str) -> Response:
        """One kept answer as it is listed, with the `answer` itself."""
        return served.now(lambda: find_answer(session, id).whole())

    @router.delete("/answers/{id}", response_model=KeptAnswer, responses=_NO_ANSWER)
    def remove_answer(id: str) -> Response:
        served.require_writable()
        return served.now(partial(delete_answer, session, id))

    return router
