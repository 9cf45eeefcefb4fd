"""A language model behind an OpenAI-compatible server. The `openai` client does the timeouts and the retries."""

import ipaddress
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import msgspec

from factorize.errors import FactorizeError, option

_OPENAI_KEY, _OTHER_KEY = "OPENAI_API_KEY", "FACTORIZE_LLM_KEY"
# Another server gets no other header. The client would add OpenAI's organisation, project and headers to any request.
_PLAIN_HEADERS = ("host", "accept", "connection", "user-agent", "content-", "x-stainless-")  # how their names start
_RETRIES = 4
_REPLY_TOKENS = (1000, 4000, 16_000)  # A model's reasoning counts too, so a reply that is cut off gets the next limit.
_ABOUT_ROLES = re.compile(
    r"system (role|message|prompt)|role.{0,40}system|roles must alternate|developer instruction", re.I
)
_QUOTED = 200


class BadReply(Exception):
    """One request got no usable answer. Only its own factor fails, and the job goes on."""


class NoService(BadReply):
    """The server was busy, failing or silent through all retries."""


def _server(url: str) -> tuple[str, str, int | None]:
    """Return the scheme, the host's name and the port of an address. They are empty if it is malformed."""
    with suppress(ValueError):
        address = urlsplit(url)
        port = address.port or (443 if address.scheme == "https" else 80)
        return address.scheme, (address.hostname or "").removesuffix("."), port
    return "", "", None


@dataclass(frozen=True)
class LlmSettings:
    url: str
    model: str
    timeout: float  # in seconds, for one request
    concurrency: int

    @property
    def host(self) -> str:
        """The host to which requests go, without any password that the address holds."""
        address = urlsplit(self.url)
        return f"{address.scheme}://{address.netloc.rpartition('@')[2]}"

    @property
    def key_variable(self) -> str:
        """The variable that holds this server's key. OpenAI's is for its own servers, or the one in OPENAI_BASE_URL."""
        scheme, name, port = _server(self.url)
        is_openai = (scheme, port) == ("https", 443) and f".{name}".endswith(".api.openai.com")
        if base := os.environ.get("OPENAI_BASE_URL", "").strip():
            is_openai = _server(base) == (scheme, name, port)
        return _OPENAI_KEY if is_openai else _OTHER_KEY

    @property
    def is_local(self) -> bool:
        """Whether the server is on this machine. A request to it must not go through a proxy."""
        name = _server(self.url)[1]
        with suppress(ValueError):
            return (address := ipaddress.ip_address(name)).is_loopback or address.is_unspecified
        return f".{name}".endswith(".localhost")


class _Part(msgspec.Struct):
    type: str = "text"
    text: Any = None


class _Message(msgspec.Struct):
    content: str | list[_Part] | None = None

    @property
    def text(self) -> str:
        """The answer, without any reasoning in front of it."""
        parts = self.content if isinstance(self.content, list) else [_Part(text=self.content)]
        whole = "".join(
            part.text for part in parts if part.type in ("text", "output_text") and isinstance(part.text, str)
        )
        return whole.rpartition("</think>")[2].strip()


class _Choice(msgspec.Struct):
    message: _Message
    finish_reason: str | None = None


class _Completion(msgspec.Struct):
    choices: list[_Choice]


class LlmServer:
    def __init__(self, settings: LlmSettings) -> None:
        import openai

        self.settings, self._key = settings, os.environ.get(settings.key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise FactorizeError(f"{settings.key_variable} holds characters that no key has. Set it again.")
        self._has_answered, self._takes_options, self._takes_system = False, True, True
        self._reply_tokens, address = _REPLY_TOKENS[0], urlsplit(settings.url)
        self._client = openai.OpenAI(
            base_url=address._replace(query="", fragment="").geturl().rstrip("/").removesuffix("/chat/completions"),
            default_query=dict(parse_qsl(address.query, keep_blank_values=True)),
            api_key=self._key or "none",  # a local server needs none, but the client insists
            timeout=openai.Timeout(settings.timeout, connect=min(10, settings.timeout)),
            max_retries=_RETRIES,
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False,  # text goes to the named host alone
                trust_env=not settings.is_local,
                event_hooks={"request": [self._keep_plain_headers] * (settings.key_variable == _OTHER_KEY)},
            ),
        )

    def _keep_plain_headers(self, request: Any) -> None:
        """Leave a request with the plain headers, and with this server's own key or the password in its address."""
        own = request.headers.get("authorization") if request.url.userinfo else self._key and f"Bearer {self._key}"
        for name in [name for name in request.headers if not name.startswith(_PLAIN_HEADERS)]:
            del request.headers[name]
        if own:
            request.headers["authorization"] = own

    def close(self) -> None:
        self._client.close()

    def _without_key(self, text: str) -> str:
        """Hide the key, which a server may repeat. A very short key, such as `x`, is a placeholder and no secret."""
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text

    def _failure(self, error: Any) -> Exception:
        host, status = self.settings.host, getattr(error, "status_code", None)
        if status is None:
            if "Read" in type(error.__cause__).__name__ or self._has_answered:
                return NoService(f"no answer came from the server within {self.settings.timeout:g} s")
            return FactorizeError(
                f"The server at {host} cannot be reached. Start it, or check {option('llm')}: an address looks like "
                "http://127.0.0.1:8080/v1. Stored descriptions are as they were."
            )
        said = f"{status} ({self._without_key(error.response.text)[:_QUOTED].strip()})"
        if status in (401, 403):
            cure = f"Put its key into the variable {self.settings.key_variable}."
            return FactorizeError(f"The server at {host} answered {said}. {cure}")
        if status in (404, 405) or status < 400:
            cure = f"Check {option('llm_model')}, and {option('llm')}, which usually ends in /v1."
            return FactorizeError(f"The server at {host} answered {said}. {cure}")
        return (NoService if status in (408, 429) or status >= 500 else BadReply)(f"the server answered {said}")

    def _send(self, instruction: str, question: str, **options: Any) -> bytes:
        """Send one request. Where the model's template refuses a system message, the user's message has both parts."""
        import openai

        send = partial(self._client.chat.completions.with_raw_response.create, model=self.settings.model, **options)
        if self._takes_system:
            try:
                return send(
                    messages=[{"role": "system", "content": instruction}, {"role": "user", "content": question}]
                ).content
            except openai.APIStatusError as error:
                if not _ABOUT_ROLES.search(error.response.text):
                    raise
                self._takes_system = False
        return send(messages=[{"role": "user", "content": f"{instruction}\n\n{question}"}]).content

    def _post(self, instruction: str, question: str, schema: dict[str, Any] | None, reply_tokens: int) -> bytes:
        import openai

        form: Any = {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": schema}}
        options: dict[str, Any] = {"temperature": 0, "max_tokens": reply_tokens}
        options |= {"response_format": form} if schema else {}
        try:
            if self._takes_options:
                try:
                    return self._send(instruction, question, **options)
                except (openai.BadRequestError, openai.UnprocessableEntityError):
                    pass  # servers differ in the options that they take, so try again without any
            reply = self._send(instruction, question)
            self._takes_options = False
            return reply
        except (openai.APIStatusError, openai.APIConnectionError) as error:
            raise self._failure(error) from None

    def ask(self, instruction: str, question: str, schema: dict[str, Any] | None = None) -> str:
        """Return the model's reply, without any reasoning in front. A server may hold it to a JSON `schema`."""
        for reply_tokens in [limit for limit in _REPLY_TOKENS if limit >= self._reply_tokens]:
            body = self._post(instruction, question, schema, reply_tokens)
            self._has_answered = True
            try:
                choice = msgspec.json.decode(body, type=_Completion).choices[0]
            except (ValueError, IndexError, RecursionError):
                raise BadReply("the reply was not a chat completion") from None
            if choice.finish_reason != "length" or not self._takes_options:
                break
        if choice.finish_reason == "length":
            raise BadReply("the reply was cut off at its limit of tokens, in which the model's reasoning counts too")
        if choice.finish_reason == "content_filter":
            raise BadReply("the reply was cut off by the server's filter")
        self._reply_tokens = reply_tokens
        if not choice.message.text:
            raise BadReply("the reply was empty")
        return self._without_key(choice.message.text)
