"""The user's package index: pip's settings handed on to uv, and the releases that it lists."""

import math
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from difflib import SequenceMatcher
from urllib.parse import urlsplit

from packaging.version import Version

from .. import backends
from ..core import progress, syntax
from ..core.errors import Unavailable

_UV_LISTS = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "trusted-host": "UV_INSECURE_HOST",
}
_SPARE_SOURCES = {"UV_EXTRA_INDEX_URL": " ", "UV_FIND_LINKS": ","}  # with what separates their entries
_WHERE_TO_LOOK = (*_UV_LISTS, "no-index", "cert", "client-cert", "proxy")
_UV_NUMBERS = {"timeout": "UV_HTTP_TIMEOUT", "retries": "UV_HTTP_RETRIES"}
# Settings that are meant for `pip install`, and would change or silence the answer of any other command.
_PLAIN_ANSWER = {f"PIP_{name}": "0" for name in ("QUIET", "VERBOSE", "USER", "SITE", "GLOBAL", "JSON")}
# Of uv's own variables, only those that say how to reach an index are kept.
_CHANGES_CONTENTS = re.compile(
    r"UV_(?!\w*INDEX|FIND_LINKS|HTTP_|INSECURE_HOST|NATIVE_TLS|SYSTEM_CERTS|KEYRING_|OFFLINE|CONCURRENT_)"
)


def redact(text: str) -> str:
    """Hide the user name, password and query string of every URL."""
    text = re.sub(r"(?<=://)[^\s/]*@", "***@", text)
    return re.sub(r"(://[^\s?]*)\?[^\s)`'\"]+", r"\1?***", text)


def _pip(arguments: list[str], settings: Mapping[str, str]) -> str:
    """What a command of pip's prints, with these settings on top of the user's."""
    given = {f"PIP_{name.upper().replace('-', '_')}": value for name, value in settings.items()}
    command, variables = [sys.executable, "-P", "-m", "pip", *arguments], os.environ | given | _PLAIN_ANSWER
    try:
        done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60)
    except subprocess.TimeoutExpired:
        raise Unavailable(f"'pip {arguments[0]} {arguments[1]}' did not answer") from None
    if done.returncode:
        cause = redact(" ".join((done.stderr or done.stdout).split()))[-400:]
        raise Unavailable(f"'pip {arguments[0]} {arguments[1]}' failed: {cause}")
    return done.stdout


def _pip_settings() -> dict[str, str]:
    """Raises Unavailable if pip cannot tell them, lest a private index give way to the public one."""
    found = dict(line.split("=", 1) for line in _pip(["config", "list"], {}).splitlines() if "=" in line)
    settings = {
        key.removeprefix(section).replace("default-timeout", "timeout"): syntax.literal(value)
        for section in ("global.", "install.", ":env:.")  # later ones win, as in pip
        for key, value in found.items()
        if key.startswith(section)
    }
    return {key: value for key, value in settings.items() if value}


def uv_settings(extra_index: str | None) -> tuple[list[str], dict[str, str]]:
    """Flags and variables that make uv look where pip would. URLs stay off the command line."""
    settings = _pip_settings()
    if links := settings.get("find-links"):
        settings["find-links"] = " ".join(filter(_is_there, map(os.path.expanduser, links.split())))
    variables = {"UV_INDEX_STRATEGY": "unsafe-best-match"}
    for key, value in settings.items():
        if key in _UV_LISTS and value:
            variables[_UV_LISTS[key]] = ("," if key == "find-links" else " ").join(value.split())
        elif key == "client-cert":
            variables["SSL_CLIENT_CERT"] = os.path.expanduser(value)
        elif key in _UV_NUMBERS and re.fullmatch(r"\d+\.?\d*", value):
            variables[_UV_NUMBERS[key]] = str(math.ceil(float(value)))
    variables |= {name: value for name, value in os.environ.items() if not _CHANGES_CONTENTS.match(name)}
    if authorities := settings.get("cert"):
        variables["SSL_CERT_FILE"] = os.path.expanduser(authorities)
    if proxy := settings.get("proxy"):  # as in pip, it wins over the variables
        url = proxy if "://" in proxy else f"http://{proxy}"
        variables |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), url)
    if extra_index:
        variables["UV_EXTRA_INDEX_URL"] = f"{variables.get('UV_EXTRA_INDEX_URL', '')} {extra_index}".strip()
    no_index = settings.get("no-index", "").lower() in ("1", "true", "yes", "on")
    return ["--no-index"] if no_index else [], variables


def _is_there(link: str) -> bool:
    """pip passes over a folder of wheels that is missing, and uv would stop."""
    if "://" in link or os.path.exists(link):
        return True
    progress.say(f"Going on without pip's find-links {link}, which does not exist")
    return False


def without_failed_source(
    variables: Mapping[str, str], log: str, needed: str | None
) -> tuple[dict[str, str], str] | None:
    """The variables without the extra index, or page of links, that uv's log blames, and its URL.

    pip goes on without one that is down, and uv stops. None if the log blames no source that can be spared.
    """
    failed = [_address(url) for url in re.findall(r"https?://[^\s`)]+", log)]

    def is_blamed(url: str) -> bool:
        return "://" in url and any(each.startswith(_address(url)) for each in failed)

    sources = [url for name, mark in _SPARE_SOURCES.items() for url in variables.get(name, "").split(mark)]
    kept = [url for url in (needed, variables.get("UV_INDEX_URL")) if url]
    # One server may hold several, and the longest address that fits is the one that was asked.
    blamed = max(filter(is_blamed, [*kept, *sources]), key=lambda url: len(_address(url)), default=None)
    if not blamed or blamed in kept:
        return None
    rest = dict(variables)
    for name, mark in _SPARE_SOURCES.items():
        if others := [url for url in rest.pop(name, "").split(mark) if url and url != blamed]:
            rest[name] = mark.join(others)
    return rest, redact(blamed)


def _address(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.netloc.rpartition('@')[2].lower()}{parts.path.rstrip('/')}/"


def releases(framework: str) -> list[str]:
    """The releases that opdiff knows, and any later ones on the index."""
    wheels = backends.framework(framework).wheels
    assert wheels
    known = wheels.releases
    return [*known, *(each for each in _published(wheels.distribution) if Version(each) > Version(known[-1]))]


def nearest_release(name: str, distribution: str, wanted: str) -> str | None:
    """What was meant by a release that the index lacks. None if opdiff knows that it exists."""
    wheels = backends.frameworks()[name].wheels if name in backends.frameworks() else None
    choices = [*(wheels.releases if wheels else ()), *_published(distribution)]
    if Version(wanted) in map(Version, choices):
        return None

    def likeness(choice: str) -> tuple:
        has_same_digits = choice.replace(".", "").rstrip("0") == wanted.replace(".", "").rstrip("0")
        shared = [choice.split(".")[:parts] == wanted.split(".")[:parts] for parts in (1, 2)]
        return has_same_digits, shared, SequenceMatcher(None, choice, wanted).ratio(), Version(choice)

    return max(choices, key=likeness, default=None)


def _published(distribution: str) -> list[str]:
    try:
        # This command would not read what pip.conf has under [install].
        where = {name: value for name, value in _pip_settings().items() if name in _WHERE_TO_LOOK}
        listing = _pip(["index", "versions", distribution, "--retries=0", "--timeout=10"], where)
    except Unavailable:
        return []
    line = listing.partition("Available versions:")[2].partition("\n")[0]
    return sorted({Version(text).public for text in line.replace(",", " ").split()}, key=Version)
