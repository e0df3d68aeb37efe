"""Storing, listing, deleting and summarizing observations.

Modules:
    performance: the performance report of a campaign
    report_import: storing an uploaded report
    selection: listing and deleting stored observations
    submission: storing a batch that was posted to the API
    upsert: the write path that imports and posted batches share
"""
