"""Making certificates, keeping them in the Secret, and changing them without a failed call."""
