"""Detection of a report's header, its account levels and the role of each column."""
