"""What stands in for the standard library's types in a pickle."""

from pathlib import PurePosixPath
from typing import Any

from .pickles import Builders, Pickled, contents, mention, refusal


def first(call: Pickled) -> Any:
    """For a wrapper that adds nothing. Protocol 2 spells bytes as text, which stays text until it is read."""
    return call.args[0] if call.args else ""


def _complex(call: Pickled) -> complex:
    match call.args:
        case (float(real), float(imaginary)):
            return complex(real, imaginary)
    raise refusal(call.name)


def _dictionary(call: Pickled) -> dict[Any, Any]:
    """Python 2 gave an OrderedDict its items as an argument."""
    match call.args:
        case (list(items),):
            return {str(key): value for key, value in items}
    return call.entries


def _path(call: Pickled) -> str:
    return str(PurePosixPath(*call.args or ()))


BUILDERS: Builders = {
    "builtins.complex": _complex,
    "collections.OrderedDict": _dictionary,
    "collections.defaultdict": _dictionary,
    "collections.deque": lambda call: call.items,
    **{f"pathlib.{kind}Path": _path for kind in ("", "Posix", "Windows", "PurePosix", "PureWindows")},
    **dict.fromkeys(["_codecs.encode", "collections.Counter"], first),
    **{f"builtins.{name}": first for name in ("bytes", "bytearray", "set", "frozenset")},
    **dict.fromkeys(["builtins.range", "builtins.xrange", "builtins.slice", "datetime.timedelta"], contents),
    **dict.fromkeys(["types.SimpleNamespace", "random.Random", "fractions.Fraction"], contents),
    **{f"datetime.{name}": mention for name in ("datetime", "date", "time", "timezone")},
    # Methods, annotations and the like, which schedulers and configurations keep among their settings.
    **dict.fromkeys(["builtins.getattr", "builtins.type", "_operator.getitem", "functools.partial"], mention),
    **dict.fromkeys(["decimal.Decimal", "logging.getLogger", "re._compile"], mention),
}
