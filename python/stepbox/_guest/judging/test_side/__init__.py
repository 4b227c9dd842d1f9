"""The half that runs in an isolated test's process, and so keeps the boundary."""
