"""Human-readable output of the commands: text, tables and plots."""
