"""What the tape knows of memory: its old contents, and whether the host has changed it."""
