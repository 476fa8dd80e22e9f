"""The process itself: urns, stick-breaking and exact laws."""
