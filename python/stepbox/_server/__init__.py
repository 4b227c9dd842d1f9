"""`stepbox serve`. docs/guides/server.md is its manual."""
