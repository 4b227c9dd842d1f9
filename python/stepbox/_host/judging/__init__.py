"""Judging a solution by its cases. docs/guides/judge.md is the manual."""
