"""The worker's half of saving and loading. docs/guides/saving.md describes the format."""
