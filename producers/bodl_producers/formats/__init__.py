"""File formats. Each reader gives rows as they are written, and leaves their meaning alone."""
