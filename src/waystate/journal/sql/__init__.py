"""The SQL that the SQLite and PostgreSQL stores share."""
