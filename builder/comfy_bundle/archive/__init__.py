"""Reading and writing archives. Zip members are copied as compressed streams, never inflated on the way."""
