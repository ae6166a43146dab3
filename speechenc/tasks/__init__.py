"""What users ask for: loading, converting, encoding and decoding, and writing the results."""
