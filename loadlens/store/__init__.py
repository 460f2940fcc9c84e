"""The SQLite store. Each module accesses the tables of one subject.

Times are Unix seconds, and a range [from_s, until_s) excludes its end. `site_key` is the primary
key of a site. Unless stated otherwise, a function that writes runs in the caller's transaction.
"""
