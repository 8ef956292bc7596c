"""From a kernel's source to typed IR. `source.py` is what every front end offers the runtime."""
