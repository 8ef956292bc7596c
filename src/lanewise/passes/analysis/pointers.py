from lanewise.passes.analysis.provenance import Provenance


class Pointers:
    def __init__(self, root: object) -> None:
        self.written = Provenance(root).written_parameters  # type: ignore[arg-type]
