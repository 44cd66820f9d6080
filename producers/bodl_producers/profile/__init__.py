"""Every guess about fields and labels. Files, `inspect`, warnings and alerts all ask here."""
