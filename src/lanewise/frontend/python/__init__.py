"""From a Python function's bytecode to typed IR."""
