"""Tables in, ranked lists out."""
