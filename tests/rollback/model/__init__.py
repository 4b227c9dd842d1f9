"""Random operations on a session, each checked against a model of its state.

python -m rollback.model --help
"""
