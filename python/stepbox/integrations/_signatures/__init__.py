"""Tools as Python functions: from a framework's schemas, and into the text of a prompt."""
