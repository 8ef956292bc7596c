"""The CPU back end: threads become SIMD lanes, and blocks are shared among the cores."""
