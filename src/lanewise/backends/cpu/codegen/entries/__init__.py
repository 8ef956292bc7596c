"""The two kinds of entry point. They supply a kernel's arguments, coordinates and storage."""
