"""The state that a test and a solution would share if they ran in one process.

Each module is one topic, and has its two halves, `InTest` and `InSolution`. What `InTest.apply`
gets is hostile.
"""
