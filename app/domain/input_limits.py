"""Limits on the size and range of input, set far above normal use. docs/api.md lists them."""

import datetime as dt

MAX_BODY_BYTES = 64 * 2**20
MAX_FILE_BYTES = 200 * 2**20
MAX_UNCOMPRESSED_XLSX_BYTES = 400 * 2**20
MAX_BULK_FILE_BYTES = 50 * 2**20  # for a platform's bulk export, or one uncompressed sheet of it
MAX_XLSX_CELLS = 15_000_000
MAX_FILE_ROWS = 2_000_000
MAX_FILE_COLUMNS = 1000
MAX_FILE_AD_LINES = 200_000
MAX_BATCH_ROWS = 200_000
MAX_AD_LINES = 1000
MAX_SHARES = 5000
MAX_ATTRIBUTES = 32
MAX_ID_LENGTH = 128
MAX_TEXT_LENGTH = 500
MAX_PAGE_SIZE = 1000
MAX_EXPERIMENT_CAMPAIGNS = 10_000
MAX_DELAY_DAYS = 90
MAX_GROUPS = 20
MAX_EVENTS = 1000
MAX_PROMOTION_MULTIPLIER = 100
MAX_NUMBER = 10**15
# Amounts are serialized as JSON numbers, which are exact only to 15 digits.
MAX_MONEY_DIGITS = 15
MAX_MONEY_DECIMALS = 6
MIN_DATE = dt.date(2000, 1, 1)
MAX_DATE = dt.date(2099, 12, 31)
