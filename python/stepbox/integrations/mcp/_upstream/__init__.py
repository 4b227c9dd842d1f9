"""The client side: other MCP servers as namespaces in the code. docs/guides/code-mode.md."""
