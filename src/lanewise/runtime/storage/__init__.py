"""Arrays on devices: their memory, their layout, and copies between them."""
