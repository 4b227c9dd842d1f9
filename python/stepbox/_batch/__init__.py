"""The machinery of `stepbox batch`. docs/guides/batch.md describes it and both formats."""
