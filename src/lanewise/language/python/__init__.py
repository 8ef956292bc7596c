"""Python's own values and functions: tuples, ranges, texts, iteration and the built-ins."""
