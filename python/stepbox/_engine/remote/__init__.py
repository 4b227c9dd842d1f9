"""The engine of a `stepbox serve`, and the protocol that docs/reference/protocol.md describes."""
