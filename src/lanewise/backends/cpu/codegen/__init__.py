"""From lowered IR to LLVM's, for a gang of any width."""
