"""Sessions with names, which outlast their callers and, in a store, their process."""
