"""Tables in and out: finding files, reading Arrow, encoding it as floats, and writing Parquet."""
