"""The shared model of each objective.

Modules:
    refits: background runs that fit and publish a new version
    serialization: the storage format
    settings: updating the model settings
    status: the status that the API reports
    versions: selecting and loading the version to serve
"""
