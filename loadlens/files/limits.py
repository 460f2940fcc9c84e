"""Size and range limits of the file reader, as listed in docs/files.md."""

MAX_COLUMNS = 2_000
MAX_LINE_CHARS = 1_000_000
MAX_TITLE_ROWS = 100
MAX_NAME_CHARS = 200
MAX_HOMES = 2_000_000
MAX_LABELS = 10_000  # entities or channels in a long-format table
MAX_SITE_CELLS = 200_000_000  # rows × columns of one site, which is held in memory
MAX_UNCOMPRESSED_BYTES = 1_000_000_000  # of a workbook, an archive or an XML file
MAX_WORKBOOK_CELLS = 10_000_000
MAX_WORKBOOK_CHARS = 100_000_000
MAX_ARCHIVE_TABLES = 2_000
MAX_VALUE = 1e15
MIN_YEAR = 1971  # 1970 indicates an unset clock
MAX_YEAR = 2099
