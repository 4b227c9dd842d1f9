"""Reading public data sets and models' replies, for the judge."""
