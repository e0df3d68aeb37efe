"""Read-only HTML pages, rendered on the server from the data that `app.services` returns.

Modules:
    ad_line_table: rows, filters and sorting of a campaign's ad line table
    campaign_dashboard: the table and charts of one campaign, and the standalone HTML file
    charts: chart geometry
    pages: one render function per page
    renderer: the Jinja environment, with its filters and URL builder
"""
