"""One module for each training library. Each imports its library, so none is imported here."""
