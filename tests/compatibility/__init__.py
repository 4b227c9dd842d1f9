"""CPython's own regression tests, in a session and outside. See docs/reference/compatibility.md."""
