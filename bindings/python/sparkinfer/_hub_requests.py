"""Requests to the Hugging Face hub, through its own client, and when to repeat them."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from ._config import logger

T = TypeVar("T")

_MOST_RETRIES = 5
_LONGEST_WAIT_S = 600  # the hub's rate limits run over five minutes, so more is an outage
_LONGEST_RANGE = 1 << 30  # the hub's storage refuses a request for all of a huge file
_MOST_PAGES = 1000  # of up to 1,000 files each
_MODELS_API = "/api/models/"


class Unreachable(Exception):
    """The hub gave no usable answer. `response` is the one with an error status, if any."""

    def __init__(self, reason: str, response: Any = None) -> None:
        super().__init__(reason)
        self.response = response


class _Stopped(BaseException):
    """Carries a callback's exception past the code that retries failed requests."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def _is_busy(response: Any) -> bool:
    return bool(response.status_code in (408, 429) or response.status_code >= 500)


def _backoff(retry: int) -> float:
    return (1 << retry) / 2


def _requested_wait(response: Any) -> float | None:
    # The header reads "api";r=0;t=55, where r requests remain until a reset in t seconds.
    if reset := re.search(
        r";r=0;t=([0-9]+)", response.headers.get("ratelimit", "").replace(" ", "")
    ):
        return float(reset[1]) + 1  # the hub's figure is rounded
    after = response.headers.get("retry-after", "")
    if after.isdecimal():
        return float(after)
    date = parsedate_tz(after)
    return max(mktime_tz(date) - time.time(), 0) if date else None


def _names_in(listing: Any) -> list[str]:
    """A page is an array of a tree's entries, or a model's description with its "siblings"."""
    if isinstance(listing, list):
        return [str(entry["path"]) for entry in listing if entry["type"] == "file"]
    return [str(file["rfilename"]) for file in listing["siblings"]]


class Hub:
    """Unless `waits`, a hub that is busy counts as unreachable at once."""

    def __init__(self, waits: bool) -> None:
        self._waits = waits
        self.token: bool | None = None
        """For the client's calls: None takes the user's token, and False sends none."""

    def ask(self, request: Callable[[], T]) -> T:
        """Repeats a call of the client while the hub is busy, or without a refused token."""
        retry = 0
        while True:
            try:
                return request()
            except Exception as error:  # its HTTP client's exceptions share no base with its own
                cause = error if hasattr(error, "response") else error.__cause__ or error
                response = getattr(cause, "response", None)
                if self._drop_refused_token(response):
                    continue
                if not self._wait_before(retry, response):
                    raise Unreachable(str(cause), response) from error
                retry += 1

    def list_files(self, repository: str, revision: str) -> list[str]:
        try:
            pages = self._pages(repository, quote(revision, safe=""))
            return [name for page in pages for name in _names_in(page)]
        except Unreachable as error:
            reason = f"HTTP {error.response.status_code}" if error.response else str(error)
        except (ValueError, LookupError, TypeError):
            reason = "its answer is a web page or some other text"
        raise Unreachable(
            f"the hub gave no list of the repository's files ({reason}); "
            "a file named as hf:owner/repo/file.gguf needs none"
        )

    def download_start(
        self, url: str, partial: Path, count: int, report: Callable[[int], None] | None
    ) -> None:
        """Extends `partial` to the first `count` bytes at `url`. `report` gets its length."""
        partial.touch()
        furthest, retry = partial.stat().st_size, 0
        while partial.stat().st_size < count:
            reason = "the server sent too few bytes"
            try:
                self.ask(lambda: self._append_range(url, partial, count, report))
            except _Stopped as stopped:
                raise stopped.error from None
            except Unreachable as error:
                if error.response is not None:
                    raise
                reason = str(error)
            if partial.stat().st_size > furthest:
                furthest, retry = partial.stat().st_size, 0
            elif retry == _MOST_RETRIES:
                raise Unreachable(f"the download of {url} stopped after {furthest} bytes: {reason}")
            else:
                time.sleep(_backoff(retry))
                retry += 1

    def _drop_refused_token(self, response: Any) -> bool:
        """The hub refuses a bad token even for a public model."""
        if response is None or response.status_code != 401 or self.token is False:
            return False
        if "authorization" not in response.request.headers:
            return False
        logger.warning(
            "the hub refused the access token, which may have expired; trying without it"
        )
        self.token = False
        return True

    def _wait_before(self, retry: int, response: Any) -> bool:
        """Returns false, at once, if there is to be no such retry."""
        if response is None or not _is_busy(response) or not self._waits or retry == _MOST_RETRIES:
            return False
        requested = _requested_wait(response)
        wait = _backoff(retry) if requested is None else requested
        if wait > _LONGEST_WAIT_S:
            return False
        logger.warning("the hub answered HTTP %d; trying again in %g s", response.status_code, wait)
        time.sleep(wait)
        return True

    @contextmanager
    def _get(self, url: str, headers: dict[str, str]) -> Iterator[Any]:
        from huggingface_hub import constants, get_session
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

        with get_session().stream(
            "GET",
            url,
            headers=build_hf_headers(token=self.token, headers=headers),
            follow_redirects=True,  # which keeps the token from other hosts
            timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT,
        ) as response:
            yield response.raise_for_status()

    def _append_range(
        self, url: str, partial: Path, count: int, report: Callable[[int], None] | None
    ) -> None:
        first = partial.stat().st_size
        wanted = f"bytes={first}-{min(count, first + _LONGEST_RANGE) - 1}"
        headers = {"Range": wanted, "Accept-Encoding": "identity"}
        with self._get(url, headers) as response, partial.open("r+b") as file:
            if response.status_code != 206:
                file.truncate(0)  # a server without ranges sends the whole file
            elif response.headers.get("content-range", "").startswith(f"bytes {first}-"):
                file.seek(first)
            else:
                raise Unreachable("the server sent the wrong part of the file")
            for piece in response.iter_bytes():
                file.write(piece[: count - file.tell()])
                if file.tell() == count:
                    break
                try:
                    if report:
                        report(file.tell())
                except Exception as error:
                    raise _Stopped(error) from error

    def _pages(self, repository: str, revision: str) -> Iterator[Any]:
        from huggingface_hub import constants

        def get_page(path: str) -> Any:
            def read() -> Any:
                with self._get(constants.ENDPOINT + _MODELS_API + path, {}) as response:
                    response.read()
                    return response

            return self.ask(read)

        try:
            page = get_page(f"{repository}/tree/{revision}?recursive=true")
        except Unreachable as error:
            if error.response is None or _is_busy(error.response):
                raise
            page = get_page(f"{repository}/revision/{revision}")  # all that some mirrors serve
        for _ in range(_MOST_PAGES):
            yield page.json()
            if "next" not in page.links:
                return
            # The host is left out, because a mirror may pass on the address of the hub behind it.
            _host, found, path = page.links["next"]["url"].partition(_MODELS_API)
            if not found:
                raise Unreachable("its next page is elsewhere")
            page = get_page(path)
        raise Unreachable("its pages have no end")
