"""A launch goes one way: arguments, then specialisation, then the device. See `dispatch.py`."""
