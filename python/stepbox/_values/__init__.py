"""Converts the types that the C++ codec does not know. docs/reference/values.md has the formats."""
