"""Reading tables as people save them, and taking from them the data that a config names."""
