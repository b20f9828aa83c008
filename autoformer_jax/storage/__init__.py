"""Paths on a disk or in a bucket, whole writes, and the lock of a folder."""
