"""Snapshots, private copies and merges of a folder's files. Nothing here touches the database."""
