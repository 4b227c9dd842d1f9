"""Thin layers over the public API, one for each framework. Each needs its extra.

A framework's `_internals.py` holds all that relies on its private parts, and so all that its next
release may break. The `_*_worker.py` modules run in workers, and stand outside their frameworks'
folders so that a worker need not import the framework. Released clients call them by these names.
"""
