"""Export of allocations as CSV tables and as bulk files for the ad platforms.

A bulk upload is a file that is generated from scratch. A bulk export is a file that the user
downloaded from a platform, and that is returned with new budgets. See docs/bulk-files.md.

    instructions        the budget and status that each ad line needs on its platform
    allocation_csv      CSV tables for people to read
    bulk_upload         bulk uploads for Google Ads and Microsoft Advertising
    layouts             the columns of each platform's bulk export
    bulk_export_reader  parsing of a bulk export, and matching of its rows to ad lines
    bulk_export_editor  the budget and status edits for a bulk export
    cell_editor         replacement of cells in a CSV or xlsx file, preserving everything else
"""
