"""Models as files and pickles: the file, the JSON in it, and the migration of what earlier releases wrote."""
