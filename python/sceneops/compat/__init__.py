"""Other libraries' spellings of these operators: one module a library."""
