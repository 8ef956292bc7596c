"""How a kernel is to run: its mode, its lanes, and what each access will cost."""
