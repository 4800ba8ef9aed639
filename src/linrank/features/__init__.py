"""From columns to features: column types, the encoding, and the catalogues of users and items."""
