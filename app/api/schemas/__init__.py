"""Pydantic models for request bodies, and for the responses that have no domain type.

Class and field docstrings are published as descriptions in the OpenAPI document.
"""
