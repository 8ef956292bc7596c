"""`lw.profile`."""

from __future__ import annotations

import os
from typing import Self

from lanewise.profiler import page, text
from lanewise.profiler.recorder import Recorder, Recording
from lanewise.profiler.results import KernelProfile, Results, results_of


class Profile:
    """Where the time of a `with` block's launches went. Print it, or show it in a notebook."""

    _title = "Profile"
    _recorder: Recorder | None = None
    _recording: Recording | None = None
    _known_results: Results | None = None

    def __enter__(self) -> Self:
        self._recorder = Recorder()
        self._recording = self._known_results = None
        return self

    def __exit__(self, *error: object) -> None:
        assert self._recorder
        self._recording, self._recorder = self._recorder.stop(), None

    @property
    def _results(self) -> Results:
        if self._recording is None:
            raise RuntimeError("a profile has results only after `with lw.profile():` has ended")
        self._known_results = self._known_results or results_of(self._recording)
        return self._known_results

    @property
    def kernels(self) -> list[KernelProfile]:
        """A `KernelProfile` for each kernel. The one that took longest comes first."""
        return [entry.kernel for entry in self._results.entries]

    def write_html(self, file: str | os.PathLike[str]) -> None:
        """Writes one page that needs no other file."""
        content = page.to_page(self._results, self._title)
        with open(file, "w", encoding="utf-8", errors="backslashreplace") as output:
            output.write(content)

    def __repr__(self) -> str:
        return text.to_text(self._results) if self._recording else "<Profile, not yet taken>"

    def _repr_html_(self) -> str | None:
        return page.to_fragment(self._results) if self._recording else None


def profile() -> Profile:
    """For a `with` block: profiles the launches on the CPU that any thread makes meanwhile."""
    return Profile()
