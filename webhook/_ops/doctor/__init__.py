"""`nodeward doctor`: whether nodeward works, as seen from outside. Nothing here writes."""
