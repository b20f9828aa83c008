"""Endless synthetic series that look like real ones, to pretrain on."""
