"""A result that shows as its table."""

import warnings
from typing import Any

from .blocks import Block


class Tabled:
    """A subclass makes its table, and then shows as that in a terminal and in a notebook."""

    def _table(self) -> Block:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        return self._table()._repr_html_()

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        return self._table()._repr_mimebundle_()

    def __repr__(self) -> str:
        return repr(self._table())

    def __bool__(self) -> bool:
        """A result is always true, so `assert compare(a, b)` can never fail. This warns where it should."""
        if getattr(self, "verdict", None) == "diverge":
            warnings.warn(
                "a diverging result is being used as a truth value, and every result is true; "
                'test `.verdict == "agree"`, or use opdiff.assert_close or opdiff.assert_agree',
                stacklevel=2,
            )
        return True
