"""Feedback that is displayed immediately, wherever the call is in a cell or script."""

import sys
from typing import Any, Self


class Report:
    """The base of all feedback. Subclasses define ``__repr__``, and may add ``_repr_html_``."""

    _last_execution_count: int | None = None

    def shown(self) -> Self:
        """Display this report in a notebook, or print it elsewhere.

        Returns:
            The report.
        """
        if _get_shell() is None:
            print(self)
        else:
            self._ipython_display_()
        return self

    def _ipython_display_(self) -> None:
        from IPython.display import publish_display_data

        execution_count = _get_shell().execution_count
        if self._last_execution_count != execution_count:  # once, also as the cell's last value
            html = {"text/html": self._repr_html_()} if hasattr(self, "_repr_html_") else {}
            publish_display_data({"text/plain": repr(self)} | html)
        self._last_execution_count = execution_count


def _get_shell() -> Any:
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
