"""Code generation and the devices, behind the protocol in `device`."""
