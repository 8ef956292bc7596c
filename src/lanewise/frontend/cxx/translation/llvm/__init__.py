"""Reads the text of an LLVM module, after LLVM has inlined it and put its variables in SSA form."""
