"""Starting a process for each rank, and supervising them."""
