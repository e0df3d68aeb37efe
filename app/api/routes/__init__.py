"""HTTP routes, one module per resource.

For routes in the OpenAPI document, the function name is the operation id and the docstring is the
description that API users read.
"""
