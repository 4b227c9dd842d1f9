"""A session for each conversation of an agent, which may pause for an approval and be saved."""
