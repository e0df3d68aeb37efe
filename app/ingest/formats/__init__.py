"""Parsing of file formats, dates, numbers and currencies."""
