"""The HTTP API, built on FastAPI.

- `application`, `server`: the application factory and the Uvicorn server.
- `routes`, `schemas`: the endpoints, and their request and response models.
- `middleware`: request tracing, the path prefix, and origin checks.
- `auth`: API key authentication and permissions.
- `routing`, `request_bodies`, `lock_retry`: the checks and retry around each route handler.
- `parameters`, `cursors`: shared parameters and pagination cursors.
- `responses`, `file_transfers`, `problem_details`: JSON, HTML, file and error responses.
"""
