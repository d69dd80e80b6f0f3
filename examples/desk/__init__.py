"""A support desk with a database, before and after it is mended."""
