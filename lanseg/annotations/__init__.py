"""The lane benchmarks' and labelling tools' files, read and written in one place."""
