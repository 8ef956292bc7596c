"""Arrays that cross to and from other libraries."""
