"""The way of a launch: its arguments, then the variant for them, then the device."""
