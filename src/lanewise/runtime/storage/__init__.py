"""Memory on a device and its layout: all that a launch needs to know of an array."""
