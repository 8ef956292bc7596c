"""The types that arrays can hold, each with its operators and conversions."""
