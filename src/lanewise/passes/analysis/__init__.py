"""Questions about the IR. Each has one answer, which passes and back ends share."""
