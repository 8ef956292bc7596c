"""Pointers: what they may point into, their arithmetic, and the checked accesses through them."""
