"""The command functions. Their parameters define the options, and their docstrings the help."""
