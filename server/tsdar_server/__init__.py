"""The REST API, the database, the controller and the command line."""
