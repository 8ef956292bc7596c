"""Reverse-mode gradients of launches. `tape.py` is the way in."""
