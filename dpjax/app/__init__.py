"""The command line, and what it reads and writes: configs, tables, folders and reports."""
