"""A fact, and the voice in which it is put into words."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from ...core.tensors import Name


class Voice:
    """How a sentence refers to targets and tensors. This one uses the names that opdiff's user typed.

    A bug report has a voice of its own, since its reader has never seen those names.
    """

    def target(self, name: str) -> str:
        return name

    def tensor(self, name: Name, suffix: str = "") -> str:
        """The suffix continues the expression, as `[0, 1]` or ` = 2.5` does."""
        return f"{name}{suffix}"

    def code(self, source: str) -> str:
        return source

    def either(self, own: str, upstream: str) -> str:
        """Chooses between a phrase in opdiff's terms and one for the maintainers of a framework."""
        return own


OWN_VOICE = Voice()


@dataclass(frozen=True)
class Fact(ABC):
    """Something that was found. Code decides by its class and its fields, and never by its words.

    A field holds a number, a name, a tuple or another fact, so that any fact can be saved. Text in a field
    is quoted from elsewhere, such as a framework's error message or an entry of the catalogue.
    """

    @abstractmethod
    def words(self, voice: Voice = OWN_VOICE) -> str: ...


@dataclass(frozen=True)
class StoredText(Fact):
    """A sentence from a file that holds no fields for it. It is shown as it is, in any voice."""

    text: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return self.text


def rounded(value: float, digits: int) -> float:
    """Keeps the digits that are shown, so that two targets with the same symptom have equal facts."""
    return float(f"{value:.{digits}g}") + 0
