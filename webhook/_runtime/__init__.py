"""What features are built from: the controller, its queue, the writer and the Event recorder."""
