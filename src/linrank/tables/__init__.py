"""Files and data frames in, ``model.columns.Table`` out. The table library stops here."""
