"""Use cases that the entry points call: each loads data, computes a result and saves it.

Packages:
    allocations: serving, exporting and forecasting allocations
    campaigns: creating, reading, updating and deleting campaigns, ad lines and events
    experiments: starting, stopping and evaluating A/B tests
    models: settings, versions and refits of each objective's shared model
    observations: storing, listing and deleting observations
    offline: commands that run without a database
    pages: data for the dashboard pages
    runs: executing and polling background runs

Modules:
    audit_log: listing audit log entries
    context: `ServiceContext`, the dependencies of every database-backed use case
    database_admin: starting, migrating, backing up and restoring the database
    demo: simulated data for the `demo` command
    health: the readiness check and monitoring metrics
    keys: API keys
    model_inputs: loading the inputs of allocations and model fits
    pagination: cursor pagination
    unit_of_work: write transactions, with allocation invalidation and audit logging
    warmup: loading or compiling the JIT functions
"""
