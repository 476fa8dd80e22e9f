"""Configs: their keys, the objects that their values stand for, and their names in messages."""
