"""How loads and stores reach memory, where they are neither uniform nor contiguous."""
