"""What the commands do on a cluster. Nothing here parses arguments or prints."""
