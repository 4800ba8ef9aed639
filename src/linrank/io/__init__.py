"""Files and data frames in, tables out; and scores and vectors back to files."""
