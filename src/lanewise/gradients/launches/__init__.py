"""Launches as steps of a tape."""
