"""Writes that can affect allocations. Only `services.unit_of_work` may import this package."""
