"""How a test and a solution in two processes use each other's objects.

Both sides run this code. docs/internals/judging.md explains it.
"""
