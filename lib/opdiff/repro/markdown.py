"""Text that stays text in Markdown."""

import re

_LINK = r"https?://[\w./#?=&%+~:-]*[\w/]"


def text(plain: str) -> str:
    """Escapes text into one line, with nothing that Markdown, HTML or a mention would act on."""
    return _escaped(_line(plain))


def prose(sentence: str) -> str:
    """Like `text`, but code in backticks stays code, and a link stays a link."""
    parts = re.split(rf"((?<!`)`[^`]+`(?!`)|{_LINK})", _line(sentence), flags=re.ASCII)
    parts[::2] = map(_escaped, parts[::2])
    parts[1::2] = (part if part.startswith("`") else f"<{part}>" for part in parts[1::2])
    return "".join(parts)


def code(source: str) -> str:
    """Puts source in backticks, for a sentence that then goes through `prose`."""
    return f"`{_line(source).replace('`', chr(39))}`"


def fenced(source: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", source))])
    return f"{fence}{language}\n{source.rstrip()}\n{fence}"


def _line(plain: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in plain).split())


def _escaped(line: str) -> str:
    line = line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@", "@&#8203;")
    return re.sub(r"[\\`*\[\]|$~{}]|(?<!\w)_|_(?!\w)|(?<!&)#|^[-+=]", r"\\\g<0>", line)
