"""Guesses at the code that DSPy adds to the model's. Code that does not match runs as it is."""

import re

# RLM puts this line before the model's code, where it would shift every line number. It adapts
# the tools to DSPy's own types, and so is run apart, each time that they have been bound.
REBINDING = re.compile(r'^if "__dspy_guest_spec" in globals\(\): .*\n', re.MULTILINE)
# dspy.Flex ends its code with this call, and parses the value.
FLEX_CALL = "\n__dspy_run_forward("
# DSPy runs this as a step of its own, which is given more time than the model's steps.
IMPORT = "import dspy"
