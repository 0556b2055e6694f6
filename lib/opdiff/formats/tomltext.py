"""TOML, with errors that name what pasting it from a thread has done to it."""

import re
import tomllib
import unicodedata
from typing import Any

from ..core.errors import InputError

_PLACE = re.compile(r"\(at line (\d+), column (\d+)\)$")  # tomllib has fields for these only since 3.14
_FENCE = re.compile(r"[\s>]*(`{3,}|~{3,})[\w .=\"-]*")
_ENTITY = re.compile(r"&(quot|nbsp|apos|lt|gt|amp|#\d+|#x[0-9a-fA-F]+);")
_CURLY_QUOTES = "“”„‘’‚«»"


def parse(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"not valid TOML: {_cause(text, str(error))}") from None
    except ValueError:
        raise InputError("not valid TOML: a whole number has thousands of digits") from None
    except RecursionError:
        raise InputError("not valid TOML: it is nested too deeply") from None


def _cause(text: str, message: str) -> str:
    if message.startswith("Unescaped") or "hex" in message:
        return f"{message}; in a path, write / or use 'single quotes'"
    if not (place := _PLACE.search(message)):
        return message
    lines, number, column = text.split("\n"), int(place[1]), int(place[2])
    line = lines[number - 1]
    fences = [index for index, each in enumerate(lines, 1) if _FENCE.fullmatch(each)]
    is_prose_above = fences and number < fences[0] and "=" not in line
    if number in fences or is_prose_above:
        fence = fences[0] if is_prose_above else number
        return f"line {fence} is a Markdown fence; keep only the lines between the fences"
    if line.lstrip().startswith(">"):
        return f"line {number} starts with >, as a quotation in Markdown does; remove that from each line"
    if entity := _ENTITY.match(line, column - 1):
        return f"line {number} has {entity[0]}, which is HTML; copy the case as plain text"
    if line[: column - 1].count('"') % 2 and column > len(line) and "”" in line:  # a text that never ends
        column = line.rindex("”") + 1
    # The parser stops at a stray character, or at the start of the value that has it.
    for index, character in enumerate(line[column - 1 :], column):
        if character in "\"'#":
            break
        if not character.isascii() and (advice := _instead_of(character)):
            name = unicodedata.name(character, "character").lower().replace("no-break", "non-breaking")
            where = f"line {number}, column {index}"
            return f"{where} has a {name} (U+{ord(character):04X}), as pasted text may; {advice}"
    return message


def _instead_of(character: str) -> str:
    """What to do about a character that looks like TOML's own, or like nothing. Empty for any other."""
    if character.isspace():
        return "replace each with a plain space"
    if unicodedata.category(character) == "Cf":
        return "it is invisible, so type that line again"
    if character in _CURLY_QUOTES:
        return "replace each curly quote with a straight one"
    is_dash = unicodedata.category(character) == "Pd" or character == "−"
    plain = "-" if is_dash else unicodedata.normalize("NFKC", character)
    return f"replace each with '{plain}'" if plain.isascii() and len(plain) == 1 else ""
