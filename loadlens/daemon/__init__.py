"""The daemon process: lifecycle, ingestion loop, commit policy, threads and logging."""
