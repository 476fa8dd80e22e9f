"""Summaries of label draws that do not depend on the names of the labels."""
