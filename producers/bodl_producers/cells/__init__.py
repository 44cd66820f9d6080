"""What the first rows of a file show: its header, and what the text in each column means."""
