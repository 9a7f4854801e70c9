"""`nodeward roll`: takes nodes out of service in waves, and runs a command for each."""
